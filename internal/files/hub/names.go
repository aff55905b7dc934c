package hub

import (
	"cmp"
	"io/fs"
	"regexp"
	"strings"
	"unicode"
)

// Every name that becomes part of a path in the cache passes one of these checks first.
var (
	idPattern     = regexp.MustCompile(`^(\b[\w.-]{1,96}\b/)?\b[\w.-]{1,96}\b$`)
	commitPattern = regexp.MustCompile(`^[0-9a-f]{40}$`)
	hashPattern   = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// isRelativeName reports whether name, joined to a folder, stays inside it and prints on one line.
func isRelativeName(name string) bool {
	return name != "." && fs.ValidPath(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

// parseID splits "owner/name@revision". It fails for whatever the Hub would not take as an id.
func parseID(model string) (id, revision string, ok bool) {
	id, revision, pinned := strings.Cut(model, "@")
	ok = idPattern.MatchString(id) && !strings.Contains(id, "--") && !strings.Contains(id, "..") &&
		(!pinned || isRelativeName(revision))
	return id, cmp.Or(revision, "main"), ok
}
