package cleave_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cleave/cleave"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

func TestAChatPromptHasOnlyTheTemplatesBOS(t *testing.T) {
	dir := testmodel.Merge(t, "internal/text/tokenizer/testdata/pipelines/llama3")
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte("{{ bos_token }}{{ messages[0].content }}"), 0o600); err != nil {
		t.Fatal(err)
	}
	testmodel.WriteJSON(t, filepath.Join(dir, "tokenizer_config.json"), map[string]string{"bos_token": "<|begin_of_text|>"})
	config := testmodel.ReadJSON[map[string]any](t, conformanceDir+"llama-gqa/config.json")
	config["vocab_size"] = 4096
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	model := open(t, dir, cleave.Options{RandomWeights: true})
	asChat := generate(t, model, cleave.Prompt{Messages: []cleave.Message{{Role: "user", Content: "hello"}}}, cleave.Decoding{})
	if asText := generate(t, model, cleave.Prompt{Text: "hello"}, cleave.Decoding{}); !slices.Equal(asChat.PromptIDs, asText.PromptIDs) {
		t.Errorf("got %v, want %v", asChat.PromptIDs, asText.PromptIDs)
	}
}

func TestChatErrorsCanBeToldApart(t *testing.T) {
	prompt := cleave.Prompt{Messages: []cleave.Message{{Role: "tool"}}}
	for want, options := range map[error]cleave.Options{
		cleave.ErrNoTokenizer:    {},
		cleave.ErrNoChatTemplate: {Tokenizer: tinyTokenizerDir},
		cleave.ErrInvalidPrompt:  {Tokenizer: tinyTokenizerDir, ChatTemplate: "testdata/chat/template.jinja"},
	} {
		if _, err := open(t, conformanceDir+"llama-gqa", options).Generate(t.Context(), prompt, cleave.Decoding{}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
