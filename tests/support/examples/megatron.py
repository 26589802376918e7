from support import trainers


def write(folder):
    return trainers.write_megatron(folder / "run", trainers.llama(), ranks=2, stages=[[[0, 1]]])
