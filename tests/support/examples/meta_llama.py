from support import trainers


def write(folder):
    return trainers.write_meta(folder / "run", trainers.llama(), ranks=2)
