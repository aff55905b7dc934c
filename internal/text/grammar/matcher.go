package grammar

import (
	"slices"
	"sync"
)

// A Matcher answers for any run of tokens, and fastest for one that starts as the last did. So guesses that fail
// need no undoing. It is safe for concurrent use.
type Matcher struct {
	vocabulary *Vocabulary
	ends       []int

	mu sync.Mutex
	automaton
	// readings[i] are those of the first i tokens. Unlike states, they outlive a reset.
	tokens   []int
	readings [][]*stack
	path     []int32
}

// The automaton starts anew past these, at some 20 MB each.
const mostStates, mostMaskWords = 1 << 14, 1 << 22

// NewMatcher follows an expression that is not nil. The end tokens are allowed only once a text is complete.
func NewMatcher(e *Expression, v *Vocabulary, ends []int) *Matcher {
	m := &Matcher{vocabulary: v, ends: ends, path: make([]int32, v.longest+1)}
	m.reset()
	m.readings = [][]*stack{{m.push(e, nil)}}
	return m
}

func (m *Matcher) after(tokens []int) int32 {
	if len(m.states) > mostStates || m.masks*len(m.vocabulary.plainUpTo[0]) > mostMaskWords {
		m.reset()
	}
	same := 0
	for same < min(len(tokens), len(m.tokens)) && tokens[same] == m.tokens[same] {
		same++
	}
	at := m.stateOf(m.readings[same])
	for i := same; i < len(tokens); i++ {
		if id := tokens[i]; id < len(m.vocabulary.tokens) && m.vocabulary.tokens[id] != "" {
			for _, b := range []byte(m.vocabulary.tokens[id]) {
				at = m.step(at, b)
			}
		} else {
			at = dead
		}
		m.tokens, m.readings = append(m.tokens[:i], tokens[i]), append(m.readings[:i+1], m.states[at].stacks)
	}
	return at
}

// Finished reports whether some tokens are a complete text that nothing can follow.
func (m *Matcher) Finished(tokens []int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.open(m.after(tokens))
	return s.accepts && len(s.waiting) == 0
}

// Mask has the tokens that may follow some others. The caller must not change it.
func (m *Matcher) Mask(tokens []int) Mask {
	m.mu.Lock()
	defer m.mu.Unlock()
	at := m.after(tokens)
	if m.states[at].mask == nil {
		mask := m.maskOf(at)
		m.states[at].mask, m.masks = mask, m.masks+1
	}
	return m.states[at].mask
}

// maskOf takes the plain tokens all at once for the readings that have room for them.
func (m *Matcher) maskOf(at int32) Mask {
	v, room := m.vocabulary, 0
	var narrow []*stack
	for _, s := range m.states[at].stacks {
		if s != nil && s.top.room > 0 {
			room = max(room, min(s.top.room, longestPlain))
		} else {
			narrow = append(narrow, s)
		}
	}
	mask := slices.Clone(v.plainUpTo[room])
	if room > 0 {
		m.walk(v.others, at, mask)
	}
	if len(narrow) > 0 {
		m.walk(v.all, m.stateOf(narrow), mask)
	}
	for _, twin := range v.twins {
		if mask.Has(int(twin[1])) {
			mask.set(twin[0])
		}
	}
	for _, id := range m.ends {
		for id/32 >= len(mask) {
			mask = append(mask, 0)
		}
		if mask[id/32] &^= 1 << (id % 32); m.open(at).accepts {
			mask.set(int32(id))
		}
	}
	return mask
}

func (m *Matcher) walk(nodes trie, from int32, mask Mask) {
	path := m.path
	path[0] = from
	for i := 0; i < len(nodes); {
		node := &nodes[i]
		to := m.step(path[node.depth], node.b)
		if to == dead {
			i += int(node.size)
			continue
		}
		if path[node.depth+1] = to; node.token >= 0 {
			mask.set(node.token)
		}
		i++
	}
}

// Forced returns up to so many tokens for the text that has to follow some others. A model may cut it differently.
func (m *Matcher) Forced(tokens []int, most int) (forced []int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := m.vocabulary.all
	for at := m.after(tokens); len(forced) < most; {
		longest, node := -1, -1
		for ahead := at; ; {
			b, ok := m.forced(ahead)
			if !ok {
				if node < 0 || m.goesOn(node, ahead) {
					return forced
				}
				break
			}
			if node = all.child(node, b); node < 0 {
				break
			}
			if ahead = m.step(ahead, b); all[node].token >= 0 {
				longest, at = int(all[node].token), ahead
			}
		}
		if longest < 0 {
			break
		}
		forced = append(forced, longest)
	}
	return forced
}

// goesOn reports whether a longer token than a node's may fit.
func (m *Matcher) goesOn(node int, at int32) bool {
	all := m.vocabulary.all
	for i := node + 1; i < node+int(all[node].size); i += int(all[i].size) {
		if m.step(at, all[i].b) != dead {
			return true
		}
	}
	return false
}
