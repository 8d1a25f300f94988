def length(completions, **_):
    return [float(len(set(str(completion)))) for completion in completions]
