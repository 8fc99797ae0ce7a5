import re

from skills import MISTAKES


def reflect(request):
    """A reflection model that adds each skill whose mistake it is shown."""
    prompt = request["messages"][-1]["content"]
    current = re.search(r"```\n(.*?)\n```", prompt, re.DOTALL)[1]
    missing = [skill for skill, mistake in MISTAKES.items() if mistake in prompt and skill not in current]
    return f"```\n{current} Mind {', '.join(missing[:2])}.\n```"
