def length(completions, **_):
    return [float(len(completion)) for completion in completions]
