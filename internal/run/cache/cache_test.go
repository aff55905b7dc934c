package cache_test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/cache"
	"github.com/cleave/cleave/models/graph"
)

func init() { _ = flag.Set("rapid.seed", "1") }

const page = backend.PageTokens

var (
	everything = graph.State{Keeps: graph.KeepsTokens}
	summary    = graph.State{Keeps: graph.KeepsSummary}
)

func window(tokens int) graph.State { return graph.State{Keeps: graph.KeepsTokens, Window: tokens} }

// A rig is a cache and a device. What the device keeps for a token is a hash of all tokens up to it, and
// it fails the test if a token finds anything else where it has to look.
type rig struct {
	rapid.TB
	*cache.Cache
	groups []cache.Group
	// memory has the resident pages. A summary is in slot 0.
	memory map[backend.Page]*[page]uint64
	step   backend.Step
	runs   [][]int
}

func newRig(t rapid.TB, groups ...cache.Group) *rig {
	return &rig{TB: t, Cache: cache.New(cache.Sizes{Groups: groups}), groups: groups, memory: map[backend.Page]*[page]uint64{}}
}

func (r *rig) page(group int, number int32) *[page]uint64 {
	if number < 0 || int(number) >= r.groups[group].Pages {
		r.Fatalf("group %d has no page %d", group, number)
	}
	key := backend.Page{Group: int32(group), Number: number}
	if r.memory[key] == nil {
		r.memory[key] = new([page]uint64)
	}
	return r.memory[key]
}

// add reports whether up to count tokens joined the step. Guesses follow the last token.
func (r *rig) add(seq *cache.Sequence, count int, guesses ...int) bool {
	r.Match(seq, len(seq.Tokens)-1)
	if count = min(count, len(seq.Tokens)-seq.Cached()); count == 0 || !r.Fits(seq, count, len(guesses)) {
		return false
	}
	r.Extend(seq, count, guesses, &r.step)
	r.runs = append(r.runs, slices.Concat(seq.Tokens, guesses))
	return true
}

func (r *rig) run() {
	for _, c := range r.step.Copies {
		*r.page(int(c.Group), c.To) = *r.page(int(c.Group), c.From)
	}
	for _, p := range r.step.Discards {
		delete(r.memory, p)
	}
	row := int32(0)
	for i, run := range r.step.Runs {
		hashes, hash := []uint64{}, uint64(1)
		for _, token := range r.runs[i] {
			hash = hash*1099511628211 + uint64(token)
			hashes = append(hashes, hash)
		}
		for group := range r.groups {
			end := run.Position + run.Count
			for _, trail := range r.step.Trails {
				if int(trail.Group) == group && trail.Token >= row && trail.Token < row+run.Count {
					r.page(group, trail.Page)[0], end = hashes[run.Position+trail.Token-row], end-1
				}
			}
			r.runLayer(group, r.step.Pages[group][run.Pages:], hashes, int(run.Position), int(end))
		}
		row += run.Count
	}
	share := 0.0
	for p := range r.memory {
		share += 1 / float64(r.groups[p.Group].Pages)
	}
	if share > 1+1e-9 {
		r.Fatalf("the pages take %v of the cache", share)
	}
	r.step.Reset()
	r.runs = nil
}

func (r *rig) runLayer(group int, pages []int32, hashes []uint64, from, to int) {
	state, first, slots := r.groups[group].State, 0, page
	if state == summary {
		first, slots = from-1, 1
	} else if state.Window > 0 {
		first = from + 1 - state.Window
	}
	for position := max(first, 0); position < to; position++ {
		if state == summary && position >= from && position < to-1 && pages[position/page] == backend.NoPage {
			continue
		}
		if slot := &r.page(group, pages[position/page])[position%slots]; position >= from {
			*slot = hashes[position]
		} else if *slot != hashes[position] {
			r.Fatalf("group %d has something else for token %d, which token %d reads", group, position, from)
		}
	}
}

// compute runs the rest of a sequence, and returns the number of tokens that that took.
func (r *rig) compute(seq *cache.Sequence, tokensAStep int) (computed int) {
	for seq.Cached() < len(seq.Tokens) {
		if !r.add(seq, tokensAStep) {
			r.Fatalf("no room after %d tokens", seq.Cached())
		}
		computed += len(r.step.Tokens)
		r.run()
		r.Commit(seq)
	}
	return computed
}

func text(seed uint64, length int) []int {
	random, tokens := rand.New(rand.NewPCG(seed, 1)), make([]int, length)
	for i := range tokens {
		tokens[i] = random.IntN(1000)
	}
	return tokens
}

func TestEveryTokenFindsItsPastUnderEveryPolicy(t *testing.T) {
	states := rapid.SampledFrom([]graph.State{everything, summary, window(1), window(5), window(page), window(page + 1), window(150)})
	rapid.Check(t, func(t *rapid.T) {
		var groups []cache.Group
		for _, state := range rapid.SliceOfN(states, 1, 3).Draw(t, "states") {
			groups = append(groups, cache.Group{State: state, Pages: rapid.SampledFrom([]int{9, 20, 45, 200}).Draw(t, "pages")})
		}
		r, random := newRig(t, groups...), rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 2))
		sequences := make([]cache.Sequence, 4)
		for range 300 {
			seq, other := &sequences[random.IntN(4)], &sequences[random.IntN(4)]
			switch random.IntN(9) {
			case 0:
				r.Release(seq)
				*seq = cache.NewSequence(text(random.Uint64N(2), 1+random.IntN(8*page)))
			case 1:
				child := r.Fork(other, random.IntN(2))
				r.Release(seq)
				*seq = child
			case 2:
				if guesses := text(random.Uint64N(2), random.IntN(page)); len(seq.Tokens) > 0 && r.add(seq, len(seq.Tokens), guesses...) {
					r.run()
					seq.Tokens = append(append(seq.Tokens, guesses[:random.IntN(len(guesses)+1)]...), random.IntN(2))
					r.Commit(seq)
				}
			case 3:
				seq.Tokens = append(seq.Tokens, text(random.Uint64N(2), random.IntN(2*page))...)
			case 4, 5:
				r.Commit(seq)
			default:
				for _, i := range random.Perm(4) {
					if len(sequences[i].Tokens) > 0 && !r.add(&sequences[i], 1+random.IntN(3*page)) && random.IntN(4) == 0 {
						r.Release(&sequences[i])
					}
				}
				r.run()
			}
		}
		for i := range sequences {
			r.Release(&sequences[i])
		}
		if r.HeldTokens() != 0 {
			t.Fatalf("%d tokens are still held", r.HeldTokens())
		}
	})
}

func TestAWindowAndASummaryStayBoundedOverALongText(t *testing.T) {
	for state, most := range map[graph.State]int{window(page): 40, summary: 8} {
		r, seq := newRig(t, cache.Group{State: state, Pages: 1000}), cache.NewSequence(text(1, 200*page))
		if r.compute(&seq, 4*page); len(r.memory) > most || r.HeldTokens() != page {
			t.Errorf("%+v has touched %d pages and holds %d tokens", state, len(r.memory), r.HeldTokens())
		}
	}
}

func TestPromptsReuseWhatAWindowHasPassed(t *testing.T) {
	const prompt, reply = 60 * page, 40 * page
	for name, c := range map[string]struct{ shared, computed int }{
		"the next turn":                      {prompt + reply, 1},
		"the next turn without a reasoning":  {prompt - 3, page - 3 + 1},
		"another end":                        {prompt + reply - 9*page, 1},
		"another text after a system prompt": {10 * page, 1},
		"another middle":                     {40 * page, 24*page + 1},
	} {
		r := newRig(t, cache.Group{State: everything, Pages: 1000}, cache.Group{State: window(100), Pages: 1000})
		first := cache.NewSequence(text(1, prompt))
		first.Tokens = text(1, prompt+reply)
		r.compute(&first, 4*page)
		r.Release(&first)
		second := cache.NewSequence(append(text(1, c.shared), -1))
		if got := r.compute(&second, 4*page); got != c.computed {
			t.Errorf("%s computed %d tokens, want %d", name, got, c.computed)
		}
	}
}

func TestRejectedGuessesCostNothingAndBecomeNoPrefix(t *testing.T) {
	const known = 3*page - 4
	for _, state := range []graph.State{everything, window(5), summary} {
		for standing := range 8 {
			r, seq := newRig(t, cache.Group{State: state, Pages: 100}), cache.NewSequence(text(1, known))
			guessed := cache.NewSequence(text(1, known+7))
			r.add(&seq, known, guessed.Tokens[known:]...)
			r.run()
			seq.Tokens = append(text(1, known+standing), -1)
			if r.Commit(&seq); r.compute(&seq, page) != 1 {
				t.Errorf("%+v: with %d guesses standing, more than the next token was computed", state, standing)
			}
			if got, want := r.Match(&guessed, known+7), (known+standing)/page*page; got != want {
				t.Errorf("%+v: with %d guesses standing, the guessed text matches %d tokens, want %d", state, standing, got, want)
			}
		}
	}
}

func TestASummaryServesATurnThatRewritesThePromptsEnd(t *testing.T) {
	for prompt := 10 * page; prompt < 11*page; prompt++ {
		r := newRig(t, cache.Group{State: everything, Pages: 1000}, cache.Group{State: summary, Pages: 1000})
		first := cache.NewSequence(text(1, prompt))
		for r.compute(&first, 4*page); len(first.Tokens) < prompt+4*page; r.compute(&first, 1) {
			first.Tokens = append(first.Tokens, 1)
		}
		r.Release(&first)
		second := cache.NewSequence(append(text(1, prompt-8), -1))
		if got := r.compute(&second, 4*page); got > page {
			t.Errorf("after a prompt of %d, the next turn computed %d tokens", prompt, got)
		}
	}
}

func TestGroupsShareOneBudget(t *testing.T) {
	// A page of the first group is a tenth of the cache, and one of the second a twentieth.
	r := newRig(t, cache.Group{State: window(2), Pages: 10}, cache.Group{State: everything, Pages: 20})
	seq := cache.NewSequence(text(1, 20*page))
	if r.Capacity() != 6*page || r.Fits(&seq, 6*page+1, 0) || !r.add(&seq, 6*page) {
		t.Fatalf("the cache takes %d tokens at once", r.Capacity())
	}
	for more := true; more; more = r.add(&seq, page) {
		r.run()
		r.Commit(&seq)
	}
	// The window needs two pages to go on, which leaves 16 of the others.
	if seq.Cached() != 16*page {
		t.Errorf("the sequence got to %d pages", seq.Cached()/page)
	}
}
