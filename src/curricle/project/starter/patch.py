"""A rule that stands in for a language model. To use a model instead, see [patch] in curricle.toml."""


def propose(harness, brief):
    """File each misrouted text under its right heading. Return the files that changed, or None."""
    lines = harness["guide.md"].splitlines()
    for example in brief["examples"]:
        heading = f"## {example['task']['label']}"
        entry = "- " + " ".join(example["task"]["text"].split())
        if example["score"] < 1 and heading in lines and entry not in lines:
            lines.insert(lines.index(heading) + 1, entry)
    guide = "\n".join(lines) + "\n"
    return {"guide.md": guide} if guide != harness["guide.md"] else None
