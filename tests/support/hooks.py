"""Calling memo's hook as a host does."""

import json

FACT = "The Zanzibar billing gateway listens on port 48213"

QUESTION = "Which port does the Zanzibar billing gateway listen on?"


def hook(m, event, *flags, host="claude", env=None, **payload):
    """The text that a hook gives to the model."""
    payload = {
        "hook_event_name": event,
        "session_id": "s1",
        "cwd": str(m.cwd),
        **payload,
    }
    done = m.run("hook", host, *flags, stdin=json.dumps(payload), env=env)
    assert (done.returncode, done.stderr) == (0, "")
    if not done.stdout:
        return ""
    output = json.loads(done.stdout)["hookSpecificOutput"]
    assert output["hookEventName"] == event
    return output["additionalContext"]


def ask(m, prompt, **payload):
    return hook(m, "UserPromptSubmit", prompt=prompt, **payload)
