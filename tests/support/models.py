"""Small models of our own, in every format."""

import numpy as np

import tensorferry as tf
from support import ROOT

NNET1 = (ROOT / "examples" / "tiny.nnet.txt").read_text()

MDL = """<TransitionModel>
<Topology>
<TopologyEntry>
<ForPhones>
1 3
</ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State>
</TopologyEntry>
</Topology>
<Tuples> 2
1 0 0 1
3 0 0 1
</Tuples>
<LogProbs>
 [ 0 -0.6931472 -0.6931472 -0.6931472 -0.6931472 ]
</LogProbs>
</TransitionModel>
<Nnet3>
input-node name=input dim=2
component-node name=tdnn1.affine component=tdnn1.affine input=input
component-node name=tdnn1.norm component=tdnn1.norm input=tdnn1.affine
output-node name=output input=tdnn1.norm objective=linear

<NumComponents> 2
<ComponentName> tdnn1.affine <TdnnComponent> <MaxChange> 1 <LearningRate> 0.001 <TimeOffsets> [ -1 0 ]
<LinearParams>  [
  1 2 3 4
  5 6 7 8 ]
<BiasParams>  [ ]
<OrthonormalConstraint> 0 <UseNaturalGradient> T <NumSamplesHistory> 2000 <AlphaInOut> 4 4 <RankInOut> 1 1
</TdnnComponent>
<ComponentName> tdnn1.norm <BatchNormComponent> <Dim> 2 <BlockDim> 2 <Epsilon> 0.001 <TargetRms> 1 <TestMode> F
<Count> 8 <StatsMean>  [ 0.5 -0.5 ]
<StatsVar>  [ 1 2 ]
</BatchNormComponent>
</Nnet3>
<LeftContext> 1 <RightContext> 0 <Priors>  [ 0.25 0.75 ]
"""

NNET2 = """<Nnet> <NumComponents> 3 <Components>
<SpliceComponent> <InputDim> 1 <Context> [ -1 0 ] <ConstComponentDim> 0 </SpliceComponent>
<AffineComponent> <LearningRate> 0.01 <LinearParams> [ 1 2 ; 3 4 ] <BiasParams> [ 5 6 ] <IsGradient> F
</AffineComponent>
<PnormComponent> <InputDim> 2 <OutputDim> 1 <P> 2 </PnormComponent>
</Components> </Nnet>
"""


def weights(seed=0):
    random = np.random.default_rng(seed)
    return {
        "a.weight": random.standard_normal((6, 40), np.float32),
        "a.bias": random.standard_normal(6, np.float32),
    }


def large(path, count=16, seed=0):
    """`count` tensors of 4 MiB each, saved without ever being in memory together."""
    block = tf.Tensor.from_array(np.random.default_rng(seed).standard_normal((1024, 1024), np.float32))
    tf.save({f"w{i}": block.add(i) for i in range(count)}, path)
    return path


def one_of_each(folder):
    """A small valid file in each format and mode."""
    import pickle

    import torch

    state = weights()
    for name in ("a.pt", "a.safetensors", "a.npz", "a.pkl", "a.ark", "a.ark.txt", "a.t7", "a.pdparams"):
        tf.save(state, folder / name)
    tf.save(state["a.weight"], folder / "a.npy")
    tf.save({"W0": state["a.weight"].T, "b0": state["a.bias"]}, folder / "a.param")
    for name, text in (("nnet1", NNET1), ("mdl", MDL), ("nnet2", NNET2)):
        (folder / f"{name}.txt").write_text(text)
        tf.convert(folder / f"{name}.txt", folder / f"{name}.mdl")
    tf.convert(folder / "mdl.txt", folder / "described.safetensors")
    module = torch.nn.Sequential(torch.nn.Linear(2, 3))
    torch.save(
        {"module": module, "sparse": torch.eye(2).to_sparse()},
        folder / "legacy.pt",
        _use_new_zipfile_serialization=False,
    )
    np.savez_compressed(folder / "deflated.npz", **state)
    (folder / "text.pkl").write_bytes(pickle.dumps(state, protocol=0))
    description = b"\x08\x05\x10\x06"
    (folder / "record").write_bytes(
        bytes(16) + len(description).to_bytes(4, "little") + description + state["a.bias"].tobytes()
    )
    return sorted(folder.iterdir())
