package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/internal/files/textfile"
)

// File holds a model's template, and wins over the one in tokenizer_config.json.
const File = "chat_template.jinja"

// GGUFKey holds the template in such a file.
const GGUFKey = "tokenizer.chat_template"

// ErrNoTemplate marks a model that came without a template.
var ErrNoTemplate = errors.New("the model has no chat template")

var errGiveOne = fmt.Errorf("%w; give one with --chat-template", ErrNoTemplate)

// Load reads the template of the tokenizer in dir or, if override is set, that file. It may use the
// tokens by their names, such as bos_token.
func Load(dir, override string, tokens map[string]string) (*Template, error) {
	configPath := filepath.Join(dir, "tokenizer_config.json")
	config := map[string]json.RawMessage{}
	if err := jsonfile.Read(configPath, &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	path := override
	if path == "" {
		path = filepath.Join(dir, File)
	}
	data, err := textfile.ReadUTF8(path, maxTemplateBytes)
	source := string(data)
	if override == "" && errors.Is(err, fs.ErrNotExist) {
		path = configPath
		source, err = defaultTemplate(path, config["chat_template"])
	}
	if err != nil {
		return nil, err
	}
	return compileFrom(path, source, tokens)
}

// LoadEmbedded is Load for a template that lies within the file at a path. It is "" if there is none.
func LoadEmbedded(path, source, override string, tokens map[string]string) (*Template, error) {
	if override != "" {
		data, err := textfile.ReadUTF8(override, maxTemplateBytes)
		if err != nil {
			return nil, err
		}
		path, source = override, string(data)
	} else if source == "" {
		return nil, errGiveOne
	}
	return compileFrom(path, source, tokens)
}

func compileFrom(path, source string, tokens map[string]string) (*Template, error) {
	template, err := compile(source, tokens)
	if err != nil {
		return nil, fmt.Errorf("%s: chat template: %w", path, err)
	}
	return template, nil
}

// defaultTemplate takes a string, or a list of named templates.
func defaultTemplate(path string, value json.RawMessage) (string, error) {
	var source string
	var named []struct{ Name, Template string }
	if value != nil && json.Unmarshal(value, &source) != nil && json.Unmarshal(value, &named) != nil {
		return "", fmt.Errorf("%s: chat_template: want a string or a list of named templates", path)
	}
	for _, entry := range named {
		if entry.Name == "default" {
			source = entry.Template
		}
	}
	if source == "" {
		return "", errGiveOne
	}
	return source, nil
}
