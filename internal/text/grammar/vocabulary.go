package grammar

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// plain are the characters that end no string and begin no marker. Most tokens have only these.
var plain = class{
	{' ', '!'}, {'#', ';'}, {'=', '['}, {']', 0x2027}, {0x202a, firstSurrogate - 1}, {lastSurrogate + 1, unicode.MaxRune},
}

// longestPlain is the most characters of a token that counts as plain.
const longestPlain = 32

// A Vocabulary is the bytes of each token. It is immutable.
type Vocabulary struct {
	tokens []string
	// plainUpTo[n] is the mask of the plain tokens of up to n characters. others has the rest.
	plainUpTo   [longestPlain + 1]Mask
	all, others trie
	// twins are the tokens that have the bytes of one in the tries, and that one.
	twins   [][2]int32
	longest int
}

// A Mask has a bit for each token.
type Mask []uint32

// Has reports whether a token's bit is set.
func (m Mask) Has(id int) bool { return id/32 < len(m) && m[id/32]>>(id%32)&1 != 0 }

func (m Mask) set(id int32) { m[id>>5] |= 1 << (id & 31) }

// A trie has its nodes in depth-first order.
type trie []trieNode

type trieNode struct {
	b     byte
	depth uint16
	// token is -1 if none ends here, and size counts the node and all below it.
	token, size int32
}

// NewVocabulary takes a function that gives a token's bytes, which are empty for one that must never be chosen.
func NewVocabulary(size int, token func(id int) (bytes string, isSpecial bool)) *Vocabulary {
	const mostBytes = 1 << 12
	v := &Vocabulary{tokens: make([]string, size)}
	var ids []int32
	for id := range size {
		bytes, isSpecial := token(id)
		if bytes == "" || len(bytes) > mostBytes || strings.IndexByte(bytes, special) >= 0 {
			continue
		} else if isSpecial {
			bytes = string([]byte{special}) + bytes
		}
		v.tokens[id], v.longest, ids = bytes, max(v.longest, len(bytes)), append(ids, int32(id))
	}
	// Of two with the same bytes, the one that stands for a raw byte comes earlier in a vocabulary, and is rarer.
	slices.SortFunc(ids, func(a, b int32) int { return cmp.Or(strings.Compare(v.tokens[a], v.tokens[b]), int(b-a)) })
	for n := range v.plainUpTo {
		v.plainUpTo[n] = make(Mask, (size+31)/32)
	}
	var all, others []int32
	for _, id := range ids {
		bytes := v.tokens[id]
		if len(all) > 0 && v.tokens[all[len(all)-1]] == bytes {
			v.twins = append(v.twins, [2]int32{id, all[len(all)-1]})
			continue
		}
		all = append(all, id)
		length := utf8.RuneCountInString(bytes)
		if length > longestPlain || !utf8.ValidString(bytes) || strings.ContainsFunc(bytes, func(c rune) bool { return !plain.covers(c, c) }) {
			others = append(others, id)
			continue
		}
		for _, mask := range v.plainUpTo[length:] {
			mask.set(id)
		}
	}
	v.all, v.others = v.newTrie(all), v.newTrie(others)
	return v
}

// newTrie takes tokens in the order of their bytes.
func (v *Vocabulary) newTrie(ids []int32) (nodes trie) {
	var path []int
	for _, id := range ids {
		bytes, shared := v.tokens[id], 0
		for shared < min(len(path), len(bytes)) && nodes[path[shared]].b == bytes[shared] {
			shared++
		}
		for path = path[:shared]; len(path) < len(bytes); {
			path, nodes = append(path, len(nodes)), append(nodes, trieNode{b: bytes[len(path)], depth: uint16(len(path)), token: -1})
		}
		nodes[len(nodes)-1].token = id
		for _, above := range path {
			nodes[above].size = int32(len(nodes) - above)
		}
	}
	return nodes
}

// child returns the node for a byte below another, or -1. The root is -1 too.
func (t trie) child(parent int, b byte) int {
	end := len(t)
	if parent >= 0 {
		end = parent + int(t[parent].size)
	}
	for i := parent + 1; i < end; i += int(t[i].size) {
		if t[i].b == b {
			return i
		}
	}
	return -1
}
