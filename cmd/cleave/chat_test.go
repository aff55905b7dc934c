package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
	"github.com/cleave/cleave/internal/testkit/testparrot"
)

func withChatModel(args ...string) []string {
	return append(args, "-m", tinyModel("bloom"), "-t", tinyTokenizer, "--chat-template", "../../testdata/chat/template.jinja", "--ignore-eos")
}

func TestChatFromAPipeKeepsTheConversation(t *testing.T) {
	// This spells out what the template makes of a conversation.
	replyTo := func(conversation string) cleave.Completion {
		var c cleave.Completion
		line := succeed(t, "", "generate", "-m", tinyModel("bloom"), "-t", tinyTokenizer, "--ignore-eos", "--max-new-tokens", "5", "--json", conversation+"<|endoftext|>\nassistant:")
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		return c
	}
	const opening = "system: Be kind<|endoftext|>\nuser: hello"
	first := replyTo(opening).Text
	second := replyTo(opening + "<|endoftext|>\nassistant: " + first + "<|endoftext|>\nuser: two\nlines").Text
	got := succeed(t, "hello\r\n\ntwo\\\nlines\n/clear\nhello", withChatModel("chat", "--system", "Be kind", "--max-new-tokens", "5")...)
	if want := first + "\n" + second + "\n" + first + "\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := succeed(t, "", withChatModel("generate", "--chat", "--system", "Be kind", "--max-new-tokens", "5", "hello")...); got != first+"\n" {
		t.Errorf("generate --chat gives %q, want %q", got, first)
	}
}

func TestChatForgetsWhatTheContextCannotHold(t *testing.T) {
	got := runCleave(t, strings.Repeat("hello\n", 6), withChatModel("chat", "--max-context", "60", "--max-new-tokens", "3")...)
	if got.status != 0 || !strings.Contains(got.stderr, "context is full") {
		t.Errorf("got %+v", got)
	}
}

func TestChatNeedsATemplate(t *testing.T) {
	if got := runCleave(t, "", "chat", "-m", tinyModel("bloom"), "-t", tinyTokenizer); got.status != 1 || !strings.Contains(got.stderr, "--chat-template") {
		t.Errorf("got %+v", got)
	}
}

func TestCtrlCStopsAReplyAndNotTheRanks(t *testing.T) {
	const newlineID = 103 // without it, a line of output is a reply
	dir := testmodel.Merge(t, tinyModel("bloom"))
	testmodel.WriteJSON(t, filepath.Join(dir, "generation_config.json"), map[string]any{"suppress_tokens": []int{newlineID}, "do_sample": true})
	command := cleaveCommand(t, append(withChatModel("chat", "--ranks", "2", "--max-new-tokens", "1000000"), "-m", dir)...)
	stdin, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout := startInGroup(t, command, command.StdoutPipe)
	fmt.Fprint(stdin, "one\ntwo\nthree\n/exit\n")
	for range 3 {
		if _, err := stdout.ReadByte(); err != nil {
			t.Fatal(err)
		}
		if err := syscall.Kill(-command.Process.Pid, syscall.SIGINT); err != nil {
			t.Fatal(err)
		}
		if _, err := stdout.ReadString('\n'); err != nil {
			t.Fatal(err)
		}
	}
	if err := command.Wait(); err != nil {
		t.Error(err)
	}
}

func TestReasoningStaysOffStdout(t *testing.T) {
	dir := testparrot.Write(t, "{# <think> #}x", map[int]string{1: "<think>Hm.</think>12"})
	if got := runCleave(t, "hello\n", "chat", "-m", dir); got != (outcome{"12\n", "Hm.\n\n", 0}) {
		t.Errorf("chat gives %+v", got)
	}
	schema := filepath.Join(t.TempDir(), "schema.json")
	testmodel.WriteJSON(t, schema, map[string]any{"const": 1})
	if got := succeed(t, "", "generate", "-m", dir, "--chat", "--json-schema", schema, "hello"); got != "1\n" {
		t.Errorf("generate gives %q", got)
	}
	var dimmed strings.Builder
	if err := (&replyPrinter{reasoning: &dimmed, dims: true}).print(cleave.Completion{Reasoning: "Hm."}); err != nil || dimmed.String() != "\x1b[2mHm.\x1b[0m" {
		t.Errorf("a terminal gets %q", &dimmed)
	}
}

func TestAnInputLineMayBeAChatRequest(t *testing.T) {
	dir := testparrot.Write(t, "{{ messages[0].content }}{{ mark }}", map[int]string{3: "hello"})
	const line = `{"messages": [{"role": "user", "content": "ab"}], "chat_template_kwargs": {"mark": "!"}, "max_tokens": 4}`
	for command, want := range map[string]string{"tokenize": "97,98,33\n", "generate": "hell\n"} {
		if got := succeed(t, line, command, "-m", dir); got != want {
			t.Errorf("%s gives %q, want %q", command, got, want)
		}
	}
	if got := succeed(t, "", "tokenize", "-m", dir, "--chat", "--system", "c", "ab"); got != "99\n" {
		t.Errorf("--chat gives %q", got)
	}
}
