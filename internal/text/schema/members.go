package schema

import g "github.com/cleave/cleave/internal/text/grammar"

// A memberWriter spells the inside of one object.
type memberWriter struct {
	*object
	layout
	ahead []outlook
	rests map[memberPlace]*g.Expression
	spelt map[int]*g.Expression
}

// A memberPlace has the first member that may still come, and the number of those that have.
type memberPlace struct{ next, count int }

func (w *writer) members(o *object, l layout) *g.Expression {
	m := &memberWriter{object: o, layout: l, ahead: o.outlooks(), rests: map[memberPlace]*g.Expression{}, spelt: map[int]*g.Expression{}}
	return m.rest(memberPlace{})
}

func (m *memberWriter) rest(at memberPlace) *g.Expression {
	if m.count.most == g.Unbounded {
		at.count = min(at.count, max(m.count.least, 1))
	}
	if m.rests[at] == nil {
		m.rests[at] = g.Lazy(func() []*g.Expression {
			separator := m.between
			if at.count == 0 {
				separator = m.first
			}
			choices := []*g.Expression{g.Sequence(separator, m.nextMember(at))}
			if m.ahead[at.next].must == 0 && at.count >= m.count.least {
				choices = append(choices, g.Nothing)
			}
			return choices
		})
	}
	return m.rests[at]
}

// nextMember returns one more member and all that follows it.
func (m *memberWriter) nextMember(at memberPlace) *g.Expression {
	var choices []*g.Expression
	for i := at.next; i <= len(m.members); i++ {
		after := memberPlace{min(i+1, len(m.members)), at.count + 1}
		ahead := m.ahead[after.next]
		if i == len(m.members) {
			ahead.can = 0
		}
		if m.fits(ahead, after.count) {
			choices = append(choices, g.Sequence(m.member(i), m.rest(after)))
		}
		if i < len(m.members) && m.members[i].required {
			break
		}
	}
	return g.Choice(choices...)
}

// member returns a key and its value. Past the last of the listed ones come the others.
func (m *memberWriter) member(index int) *g.Expression {
	if known, ok := m.spelt[index]; ok {
		return known
	}
	var choices []*g.Expression
	if index < len(m.members) {
		choices = append(choices, g.Sequence(m.key(m.members[index].name), m.value(m.members[index].value)))
	}
	for i := 0; i < len(m.others) && index == len(m.members); i++ {
		choices = append(choices, g.Sequence(m.otherKey(m.others[i]), m.value(m.others[i].value)))
	}
	m.spelt[index] = g.Choice(choices...)
	return m.spelt[index]
}
