from support import trainers


def write(folder):
    return trainers.write_sharded_safetensors(folder / "run", trainers.llama(), ranks=2)
