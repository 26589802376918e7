"""Random networks made by real Kaldi, what Kaldi computes with them, and hand-written models."""

import numpy as np
import torch

import tensorferry as tf
from support import kaldi

TOPOLOGY = """<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State>
</TopologyEntry> </Topology> <Triples> 1 1 0 0 </Triples> <LogProbs> [ 0 -0.7 -0.7 ] </LogProbs> </TransitionModel>
"""


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def assert_close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(found.detach(), torch.as_tensor(expected), atol=tolerance, rtol=0)


def layer(name, kind, source, options):
    """The config lines of a component and of the node that applies it."""
    return (
        f"component name={name} type={kind}Component {options}\n"
        f"component-node name={name} component={name} input={source}\n"
    )


def affine(name, source, inputs, outputs):
    return layer(
        name, "NaturalGradientAffine", source, f"input-dim={inputs} output-dim={outputs} bias-stddev=0.3"
    )


def tdnnf_config(random):
    """Its input has 8 columns and its i-vector 3."""
    width, narrow = random.randint(12, 24), random.randint(3, 8)
    spliced = "Append(Offset(input, -1), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))"
    config = "input-node name=input dim=8\ninput-node name=ivector dim=3\n" + affine("f0", spliced, 27, width)
    for index in range(1, random.randint(3, 6)):
        name, before, stride = f"f{index}", f"f{index - 1}", random.choice([0, 1, 3])
        back, ahead = (f"-{stride},0", f"0,{stride}") if stride else ("0", "0")
        down = f"input-dim={width} output-dim={narrow} use-bias=false time-offsets={back}"
        up = f"input-dim={narrow} output-dim={width} time-offsets={ahead}"
        config += layer(f"{name}.linear", "Tdnn", before, down)
        config += layer(f"{name}.affine", "Tdnn", f"{name}.linear", up)
        config += layer(f"{name}.relu", "RectifiedLinear", f"{name}.affine", f"dim={width}")
        config += layer(f"{name}.norm", "BatchNorm", f"{name}.relu", f"dim={width}")
        config += layer(
            f"{name}.drop", "GeneralDropout", f"{name}.norm", f"dim={width} dropout-proportion=0.2"
        )
        config += layer(name, "NoOp", f"Sum(Scale(0.66, {before}), {name}.drop)", f"dim={width}")
    return config + affine("output.affine", name, width, 5) + "output-node name=output input=output.affine\n"


def lstm_layer(name, source, inputs, cells, delay):
    """Its output, the node `name`, has 6 columns."""
    gates = f"Append({source}, IfDefined(Offset({name}.r, {delay})))"
    cell = f"Append({name}.gates, IfDefined(Offset({name}.c, {delay})))"
    return (
        affine(f"{name}.gates", gates, inputs + 3, 4 * cells)
        + layer(f"{name}.cell", "LstmNonlinearity", cell, f"cell-dim={cells}")
        + f"dim-range-node name={name}.new input-node={name}.cell dim-offset=0 dim={cells}\n"
        + f"dim-range-node name={name}.m input-node={name}.cell dim-offset={cells} dim={cells}\n"
        + affine(name, f"{name}.m", cells, 6)
        + layer(
            f"{name}.state", "BackpropTruncation", f"Append({name}.new, {name})", f"dim={cells + 6} scale=0.9"
        )
        + f"dim-range-node name={name}.c input-node={name}.state dim-offset=0 dim={cells}\n"
        + f"dim-range-node name={name}.r input-node={name}.state dim-offset={cells} dim=3\n"
    )


def lstm_config(random, directions):
    """Its input has 8 columns. Each layer has an LSTM for each of the `directions`, -1 and 1."""
    config, source, dim = "input-node name=input dim=8\n", "input", 8
    for index in range(random.randint(1, 3)):
        spliced = (
            f"Append(Offset({source}, -{random.randint(0, 3)}), Offset({source}, {random.randint(0, 3)}))"
        )
        config += affine(f"tdnn{index}", spliced, 2 * dim, 7)
        names = [f"lstm{index}-{side}" for side in range(len(directions))]
        for name, direction in zip(names, directions, strict=True):
            config += lstm_layer(
                name, f"tdnn{index}", 7, random.randint(3, 9), direction * random.randint(1, 3)
            )
        source, dim = f"Append({', '.join(names)})", 6 * len(names)
    return config + f"output-node name=output input=Offset({source}, {random.randint(0, 5)})\n"


def initialise(folder, config, seed=0):
    """A raw model from nnet3-init, with statistics made up for its BatchNorm components."""
    (folder / "config").write_text(config)
    kaldi("nnet3-init", f"--srand={seed}", folder / "config", folder / "0.raw")
    model = tf.open(folder / "0.raw")
    tensors = dict(model)
    for index, component in enumerate(model.network["components"]):
        if component["type"] == "BatchNormComponent":
            items, name = component["items"], component["name"]
            items[items.index("<Count>") + 1][1] = 100.0
            mean, spread = noise(2, *model[f"{name}.stats_mean"].shape, seed=index)
            tensors.update({f"{name}.stats_mean": mean * 0.3, f"{name}.stats_var": 0.5 + spread.square()})
    tf.save(tf.Checkpoint(tensors, network=model.network), folder / "final.raw", to="kaldi")
    return folder / "final.raw"


def with_transitions(raw):
    """The final.mdl that nnet3-am-init makes of a raw model."""
    (raw.parent / "transitions").write_text(TOPOLOGY)
    kaldi("nnet3-am-init", raw.parent / "transitions", raw, raw.parent / "final.mdl")
    return raw.parent / "final.mdl"


def kaldi_output(tool, model, feats, *options, ivector=None):
    folder = model.parent
    tf.save({"utterance": feats}, folder / "feats.ark", force=True)
    if ivector is not None:
        tf.save({"utterance": ivector}, folder / "ivectors.ark", force=True)
        options = (*options, f"--ivectors=ark:{folder / 'ivectors.ark'}")
    kaldi(tool, *options, model, f"ark:{folder / 'feats.ark'}", f"ark:{folder / 'output.ark'}")
    return tf.open(folder / "output.ark")["utterance"].torch().clone()


def nnet3_compute(model, feats, *options, ivector=None):
    return kaldi_output("nnet3-compute", model, feats, "--frames-per-chunk=600", *options, ivector=ivector)


def write_model(folder, config, **components):
    """A text nnet3 model. Each component is (type, fields); "__" in its name stands for a dot."""
    lines = [line.strip() for line in config.strip().splitlines()]
    bodies = [
        f"<ComponentName> {name.replace('__', '.')} <{kind}Component> {fields} </{kind}Component>"
        for name, (kind, fields) in components.items()
    ]
    path = folder / "model.raw.txt"
    path.write_text(
        "\n".join(["<Nnet3> ", *lines, "", f"<NumComponents> {len(bodies)}", *bodies, "</Nnet3>\n"])
    )
    return path
