from support import trainers


def write(folder):
    return trainers.write_zero(folder / "run", trainers.llama(), stage=3, ranks=2)
