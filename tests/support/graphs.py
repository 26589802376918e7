"""Random nnet3 graphs that use every kind of descriptor, as text models that need no Kaldi to write."""

import random

from support.nnet3 import write_model

DIM = 2


def random_graph(folder, seed, recurrent=True):
    """The path of a model whose nodes, features and i-vector all have two columns."""
    rng = random.Random(seed)
    lines = [f"input-node name=input dim={DIM}", f"input-node name=ivector dim={DIM}"]
    nodes, components = ["input"], {}

    def node(name, kind, fields, source):
        components[name] = (kind, fields)
        lines.append(f"component-node name={name} component={name} input={source}")

    def read(name):
        shifted = f"Offset({name}, {rng.randint(-3, 3)})"
        rare = [f"Round({shifted}, {rng.randint(2, 3)})", f"Switch({name}, {shifted})", f"Scale(0.5, {name})"]
        return rng.choice([name, shifted, shifted, shifted, shifted, rng.choice(rare)])

    def term():
        first, second = read(rng.choice(nodes)), read(rng.choice(nodes))
        others = [f"Sum({first}, {second})", f"IfDefined({first})", f"Failover({first}, {second})"]
        return rng.choice([first, first, "ReplaceIndex(ivector, t, 0)", *others])

    for index in range(rng.randint(1, 4)):
        name, terms, kind = f"n{index}", [read(nodes[-1]), term()], rng.random()
        if kind < 0.35 and recurrent:
            back = f"Offset({name}, {rng.choice([-3, -2, -1, -1, 1, 2])})"
            terms.append(rng.choice([f"IfDefined({back})", f"Failover({back}, {nodes[-1]})"]))
        elif kind < 0.55:
            period = rng.choice([1, 2, 3])
            fields = f"<InputDim> {DIM} <InputPeriod> 1 <OutputPeriod> {period} <IncludeVarinance> F"
            node(f"{name}-sums", "StatisticsExtraction", fields, nodes[-1])
            fields = (
                f"<InputDim> {DIM + 1} <InputPeriod> {period} <LeftContext> {period * rng.randint(1, 3)} "
                f"<RightContext> {period * rng.randint(0, 2)} <NumLogCountFeatures> 0 <OutputStddevs> F "
                "<VarianceFloor> 1e-10"
            )
            node(f"{name}-mean", "StatisticsPooling", fields, f"{name}-sums")
            terms.append(f"Round({name}-mean, {period})")
        rows = "\n".join(
            " ".join(f"{rng.uniform(-0.7, 0.7):.2f}" for _ in range(DIM * len(terms))) for _ in range(DIM)
        )
        fields = f"<LearningRate> 0.1 <LinearParams> [\n {rows} ]\n<BiasParams> [ 0.1 -0.2 ]\n"
        node(name, "Affine", fields, f"Append({', '.join(terms)})")
        nodes.append(name)
    lines.append(f"output-node name=output input=Append({read(nodes[-1])}, ReplaceIndex(ivector, t, 0))")
    return write_model(folder, "\n".join(lines), **components)
