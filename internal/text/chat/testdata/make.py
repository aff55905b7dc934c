"""Writes expected.json: what transformers makes of each template in templates/."""

import json
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

HERE = Path(__file__).parent
TOKENS = {"bos_token": "<|startoftext|>", "eos_token": "<|endoftext|>", "pad_token": "<|padding|>"}
AWKWARD = ' \x1f\t<b>"é" & \\n {{ x }}\r\n\u2028\x01 日本 😀\u00a0\n'
THOUGHT = "<think>\nhm\n</think>\n\nFour."
CONVERSATIONS: list[list[tuple[str, ...]]] = [
    [("user", "Hello")],
    [("system", " Be kind. "), ("user", "2+2?"), ("assistant", THOUGHT), ("user", " Sure?\n")],
    [("user", ""), ("assistant", THOUGHT)],
    [("user", "Look"), ("user", "<r>again</r>"), ("assistant", AWKWARD), ("tool", AWKWARD, "search")],
]
TOOLS = [{"function": {"name": "f", "parameters": {"z": {"default": 20.0}, "a": 9007199254740993}}, "type": "function"}]
ARGUMENTS = '{"z": "<é>", "a": [1.0, null]}'
ASKED = {"role": "user", "content": "Call it."}
CALLED = {"role": "assistant", "content": "", "reasoning_content": "I will."}
ANSWERED = {"role": "tool", "content": "done", "tool_call_id": "1"}


def agent_cases(tokenizer: Any) -> dict[str, str]:
    """The test builds the same conversations."""
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": json.loads(ARGUMENTS)}}
    options = {"chat_template": (HERE / "agent.jinja").read_text(), "tokenize": False}
    begun = [ASKED, {"role": "assistant", "content": "It is "}]
    return {
        "calls": tokenizer.apply_chat_template(
            [ASKED, CALLED | {"tool_calls": [call]}, ANSWERED], tools=TOOLS, add_generation_prompt=True, eos_token="!", **options
        ),
        "continued": tokenizer.apply_chat_template(begun, continue_final_message=True, **options),
        "continued and trimmed": tokenizer.apply_chat_template(begun, continue_final_message=True, trims=True, **options),
    }


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(HERE / "../../tokenizer/testdata/tiny", **TOKENS)
    cases = []
    for path in sorted((HERE / "templates").glob("*.jinja")):
        for index, turns in enumerate(CONVERSATIONS):
            messages = [dict(zip(("role", "content", "name"), turn, strict=False)) for turn in turns]
            case: dict[str, object] = {"template": path.name, "messages": messages, "open": index != 2}
            try:
                case["text"] = tokenizer.apply_chat_template(
                    messages, chat_template=path.read_text(), tokenize=False, add_generation_prompt=index != 2
                )
            except TemplateError as error:
                case["error"] = str(error)
            cases.append(json.dumps(case))
    listed, agent = ",\n".join(cases), json.dumps(agent_cases(tokenizer))
    (HERE / "expected.json").write_text(f'{{"tokens": {json.dumps(TOKENS)}, "agent": {agent}, "cases": [\n{listed}\n]}}\n')


if __name__ == "__main__":
    main()
