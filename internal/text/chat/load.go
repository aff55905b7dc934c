package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/internal/files/textfile"
)

const (
	// File holds a model's template, and wins over the one in tokenizer_config.json. A few models have another for tools.
	File, ToolsFile = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
	// GGUFKey and GGUFToolsKey hold them in such a file.
	GGUFKey, GGUFToolsKey = "tokenizer.chat_template", GGUFKey + ".tool_use"

	maxTemplateBytes = 256 << 10 // the longest in use have about 20 KB
)

// ErrNoTemplate marks a model that came without a template.
var ErrNoTemplate = errors.New("the model has no chat template")

// Sources are the texts of a model's templates, which may be empty, and the file that errors name.
type Sources struct{ Path, Usual, ForTools string }

// Read finds the templates of the tokenizer in a folder.
func Read(dir string) (Sources, error) {
	s, err := readFile(filepath.Join(dir, File))
	if errors.Is(err, fs.ErrNotExist) {
		return readConfig(filepath.Join(dir, "tokenizer_config.json"))
	} else if err != nil {
		return s, err
	}
	forTools, err := readFile(filepath.Join(dir, ToolsFile))
	if s.ForTools = forTools.Usual; errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	return s, err
}

func readFile(path string) (Sources, error) {
	data, err := textfile.ReadUTF8(path, maxTemplateBytes)
	if err == nil && len(data) == 0 {
		err = fmt.Errorf("%s: chat template: it has 0 bytes", path)
	}
	return Sources{Path: path, Usual: string(data)}, err
}

// readConfig takes a string, or a list of named templates.
func readConfig(path string) (Sources, error) {
	s, config := Sources{Path: path}, map[string]json.RawMessage{}
	if err := jsonfile.Read(path, &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	var named []struct{ Name, Template string }
	if value := config["chat_template"]; value != nil && json.Unmarshal(value, &s.Usual) != nil && json.Unmarshal(value, &named) != nil {
		return s, fmt.Errorf("%s: chat_template: want a string or a list of named templates", path)
	}
	for _, entry := range named {
		switch entry.Name {
		case "default":
			s.Usual = entry.Template
		case "tool_use":
			s.ForTools = entry.Template
		}
	}
	return s, nil
}

// Load compiles the model's own templates or, if override is set, that file. They may use the tokens by their
// names, such as bos_token.
func Load(own func() (Sources, error), override string, tokens map[string]string) (*Template, error) {
	if override != "" {
		own = func() (Sources, error) { return readFile(override) }
	}
	s, err := own()
	if err != nil {
		return nil, err
	} else if s.Usual == "" {
		return nil, fmt.Errorf("%w; give one with --chat-template", ErrNoTemplate)
	}
	t := &Template{tokens: tokens}
	if t.usual, err = compile(s.Usual); err != nil {
		return nil, fmt.Errorf("%s: chat template: %w", s.Path, err)
	}
	if s.ForTools != "" {
		t.forTools = sync.OnceValues(func() (*program, error) { return compile(s.ForTools) })
	}
	return t, nil
}
