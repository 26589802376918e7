version: 1
rules:
  - {source: "{layer}.weight", target: ["{layer}.q", "{layer}.k"], ops: [transpose, split: 0, scale: 0.5]}
  - {source: "{layer}.bias", target: "{layer}.b", when: {rank: 1}, ops: [flip: 0]}
  - {target: a.copy, tie: a.b}
