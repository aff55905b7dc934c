"""Runs a tool loop of two steps with the real SDKs, on each route, streamed and not: sdks.py URL KEY."""

import json
import sys
from typing import Any

import anthropic
import openai

URL, KEY = sys.argv[1:]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
FUNCTION = {"name": "weather", "description": "Gives a forecast.", "parameters": SCHEMA}
RESULTS = {"Zürich": "sunny", "東京": "rain"}
ANSWER = "Sunny, and rain."
# Strict clients check each reply and event against the SDK's own types.
OPENAI: Any = openai.OpenAI(base_url=URL + "/v1", api_key=KEY, _strict_response_validation=True)
ANTHROPIC: Any = anthropic.Anthropic(base_url=URL, api_key=KEY, _strict_response_validation=True)


def chat(streamed: bool) -> None:
    messages: list[Any] = [{"role": "user", "content": "The weather?"}]

    def ask() -> Any:
        request = {"model": "any", "messages": messages, "tools": [{"type": "function", "function": FUNCTION}]}
        if not streamed:
            return OPENAI.chat.completions.create(**request).choices[0]
        with OPENAI.chat.completions.stream(**request) as stream:
            return stream.get_final_completion().choices[0]

    first = ask()
    assert first.finish_reason == "tool_calls", first
    messages.append(first.message.model_dump())
    for call in first.message.tool_calls:
        result = RESULTS[json.loads(call.function.arguments)["city"]]
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    second = ask()
    assert (second.finish_reason, second.message.content) == ("stop", ANSWER), second


def responses(streamed: bool) -> None:
    items: list[Any] = [{"role": "user", "content": "The weather?"}]

    def ask() -> Any:
        tools = [{"type": "function", "strict": False, **FUNCTION}, {"type": "web_search"}]
        request = {"model": "any", "input": items, "tools": tools, "store": False}
        if not streamed:
            return OPENAI.responses.create(**request)
        with OPENAI.responses.stream(**request) as stream:
            numbers = [event.sequence_number for event in stream]
            assert numbers == list(range(len(numbers))), numbers
            return stream.get_final_response()

    first = ask()
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call", "function_call"], first
    assert first.usage.output_tokens_details.reasoning_tokens == len("Two cities.") + 2, first.usage
    items += [item.model_dump() for item in first.output]
    for call in first.output[2:]:
        result = RESULTS[json.loads(call.arguments)["city"]]
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    second = ask()
    assert (second.status, second.output_text) == ("completed", ANSWER), second
    assert second.usage.input_tokens == 300 and second.usage.input_tokens_details.cached_tokens > 0, second.usage


def messages(streamed: bool) -> None:
    turns: list[Any] = [{"role": "user", "content": "The weather?"}]
    request = {"model": "any", "messages": turns, "tools": [{"name": "weather", "input_schema": SCHEMA}]}

    def ask() -> Any:
        if not streamed:
            return ANTHROPIC.messages.create(max_tokens=500, **request)
        with ANTHROPIC.messages.stream(max_tokens=500, **request) as stream:
            return stream.get_final_message()

    first = ask()
    assert [block.type for block in first.content] == ["thinking", "text", "tool_use", "tool_use"], first
    assert first.stop_reason == "tool_use", first
    results = [{"type": "tool_result", "tool_use_id": b.id, "content": RESULTS[b.input["city"]]} for b in first.content[2:]]
    turns += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = ask()
    assert (second.stop_reason, second.content[0].text) == ("end_turn", ANSWER), second
    counted = ANTHROPIC.messages.count_tokens(**request).input_tokens
    assert second.usage.input_tokens + second.usage.cache_read_input_tokens == counted == 300, second.usage


for route in chat, responses, messages:
    for flag in False, True:
        route(flag)
