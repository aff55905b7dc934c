package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/gguf"
	"github.com/cleave/cleave/internal/files/hub"
	"github.com/cleave/cleave/internal/text/chat"
	"github.com/cleave/cleave/internal/text/tokenizer"
)

// typedName is a repository and a type, with a revision before or after it.
var typedName = regexp.MustCompile(`^(.+):([\w.-]+)(@.+)?$`)

// splitGGUF takes apart a name that is a GGUF file, or asks a repository for a type of one.
func splitGGUF(name string) (repository, file, typeName string, err error) {
	path, err := hub.LocalPath(name)
	if err != nil {
		return "", "", "", err
	}
	_, missing := os.Stat(path)
	switch match := typedName.FindStringSubmatch(name); {
	case gguf.IsFile(path):
		return filepath.Dir(path), filepath.Base(path), "", nil
	case missing != nil && match != nil:
		return match[1] + match[3], "", match[2], nil
	case missing != nil && gguf.HasExtension(name) && (strings.HasSuffix(name, ".gguf") || strings.Count(name, "/") != 1):
		return "", "", "", fmt.Errorf("%s: %w: no such file", name, ErrNotFound)
	}
	return name, "", "", nil
}

// chooseGGUF picks the file of a type or, where the repository has no other model or tokenizer, the usual one.
func (r *Repository) chooseGGUF(typeName string) error {
	models := gguf.Models(r.Tree())
	if r.IsLocal() && typeName != "" { // a download of a repository may have a folder for each type
		nested, _ := fs.Glob(os.DirFS(r.Dir()), "*/*.gguf") // the pattern is valid
		models = append(models, gguf.Models(nested)...)
	}
	hasOther := len(tokenizer.Files(r.List())) > 0 || slices.ContainsFunc(r.List(), func(name string) bool {
		return strings.Contains(name, ".safetensors") || strings.HasPrefix(name, "pytorch_model")
	})
	if typeName == "" && (len(models) == 0 || hasOther || r.IsLocal() && len(models) > 1 && slices.Contains(r.List(), "config.json")) {
		return nil
	}
	listed := fmt.Sprintf("%.2000q", models[:min(len(models), 40)])
	if typeName == "" && r.IsLocal() && len(models) > 1 {
		return fmt.Errorf("%s has several GGUF files; name one of %s", r.Name, listed)
	}
	if r.gguf = gguf.Choose(models, typeName); r.gguf == "" {
		return r.explain(fmt.Errorf("%s: a GGUF file of type %s is %w among %s", r.Name, typeName, ErrNotFound, listed))
	}
	return nil
}

func (r *Repository) fetchGGUF(ctx context.Context) error { return r.Fetch(ctx, gguf.Parts(r.gguf)...) }

// readGGUF passes the model's metadata to read, and names the file in its error.
func (r *Repository) readGGUF(ctx context.Context, read func(gguf.Metadata) error) error {
	if err := r.fetchGGUF(ctx); err != nil {
		return err
	}
	file, err := gguf.Open(r.Path())
	if err != nil {
		return err
	}
	if err = read(file.Metadata); err != nil {
		err = fmt.Errorf("%s: %w", r.Path(), err)
	}
	return errors.Join(err, file.Close())
}

// endsOfTurns are the tokens that end a reply where a vocabulary has them as added tokens. A file lists only a few
// of those that generation_config.json did.
var endsOfTurns = []string{
	"<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>",
	"<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "<｜end▁of▁sentence｜>",
}

// generationOf returns the keys of a generation_config.json.
func generationOf(m gguf.Metadata) map[string]any {
	const prefix, control, userDefined = "tokenizer.ggml.", 3, 4
	var ends []any
	for _, key := range []string{"eos_token_id", "eot_token_id", "eom_token_id"} {
		ends = append(ends, m.Value(prefix+key))
	}
	if ends[0] == nil && m.Value(prefix+"model") == "llama" {
		ends[0] = 2.0
	}
	tokens, kinds := gguf.List[string](m, prefix+"tokens"), gguf.List[float64](m, prefix+"token_type")
	endsChannels := slices.Contains(tokens, "<|return|>") // in gpt-oss, <|end|> only ends a part of a reply
	for id, kind := range kinds[:min(len(kinds), len(tokens))] {
		if (kind == control || kind == userDefined) && slices.Contains(endsOfTurns, tokens[id]) && (tokens[id] != "<|end|>" || !endsChannels) && !slices.Contains(ends, any(float64(id))) {
			ends = append(ends, float64(id))
		}
	}
	values := map[string]any{"eos_token_id": slices.DeleteFunc(ends, func(id any) bool { return id == nil })}
	for key, stored := range map[string]string{
		"bos_token_id": prefix + "bos_token_id", "suppress_tokens": prefix + "suppress_tokens", "temperature": "general.sampling.temp",
		"top_k": "general.sampling.top_k", "top_p": "general.sampling.top_p", "min_p": "general.sampling.min_p",
	} {
		if value := m.Value(stored); value != nil {
			values[key] = value
		}
	}
	if gguf.Get(m, "general.sampling.temp", 0.0) > 0 { // the converter drops do_sample
		values["do_sample"] = true
	}
	return values
}

// tokenizerFilesOf returns, by name, the files in which transformers would have the tokenizer.
func tokenizerFilesOf(m gguf.Metadata) (map[string][]byte, error) {
	read, err := tokenizer.ReadGGUF(m)
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for name, content := range read.Files() {
		if files[name], err = json.Marshal(content); err != nil {
			return nil, err
		}
	}
	if template := gguf.Get(m, chat.GGUFKey, ""); template != "" {
		files[chat.File] = []byte(template)
	}
	return files, nil
}
