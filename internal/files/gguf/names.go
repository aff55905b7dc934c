package gguf

import (
	"fmt"
	"io"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	partPattern = regexp.MustCompile(`^(?s)(.*)-\d{5}-of-(\d{5})((?i)\.gguf)$`)
	// companions hold something else than a model, such as its vision tower.
	companions = regexp.MustCompile(`mmproj|imatrix|mtp-|eagle3-|dflash-|dspark-`)
)

// HasExtension reports whether a name ends as a GGUF file's does.
func HasExtension(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// IsFile reports whether a path is a file that is GGUF by its name or, as Ollama's have no such name, by its start.
func IsFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	start := make([]byte, len(magic))
	if file, err := os.Open(path); err == nil {
		defer file.Close()
		_, _ = io.ReadFull(file, start) // a shorter file has another start
	}
	return HasExtension(path) || string(start) == magic
}

// Parts returns the names of all files of the set that a name belongs to, or else just that name.
func Parts(name string) (parts []string) {
	match := partPattern.FindStringSubmatch(name)
	if match == nil || match[2] == "00000" {
		return []string{name}
	}
	count, _ := strconv.Atoi(match[2]) // it is five digits
	for i := range count {
		parts = append(parts, fmt.Sprintf("%s-%05d-of-%05d%s", match[1], i+1, count, match[3]))
	}
	return parts
}

// Models returns those of a repository's files that are a model or its first part.
func Models(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !HasExtension(name) || companions.MatchString(path.Base(name)) || Parts(name)[0] != name
	})
}

// Choose returns the first of some Models whose name has the type as a word, or "". Without a type it
// prefers what llama.cpp does.
func Choose(models []string, typeName string) string {
	wanted := []string{regexp.QuoteMeta(typeName)}
	if typeName == "" {
		wanted = []string{"Q4_K_M", "Q8_0", ".*"}
	}
	for _, word := range wanted {
		if i := slices.IndexFunc(models, regexp.MustCompile(`(?i)(^|[-./])`+word+`[-.]`).MatchString); i >= 0 {
			return models[i]
		}
	}
	return ""
}
