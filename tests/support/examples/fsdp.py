from support import trainers


def write(folder):
    return trainers.write_fsdp(folder / "run", trainers.llama(), ranks=2)
