package engine

import (
	"cmp"
	"math"
	"slices"

	"github.com/cleave/cleave/cpukernels"
)

// Sampling draws tokens at random. The filters apply in transformers' order: temperature, top-k,
// top-p, min-p.
type Sampling struct {
	// Temperature is above 0.
	Temperature float64
	// TopK of 0, TopP of 1 and MinP of 0 keep every token.
	TopK       int
	TopP, MinP float64
	Seed       uint64
}

func (s *Sampling) filters() bool { return s.TopK > 0 || s.TopP < 1 || s.MinP > 0 }

type candidate struct {
	id    int
	score float32
}

// A sampler has one thread's scratch memory for choosing tokens, which it does without sorting the vocabulary.
type sampler struct {
	logSumExp func([]float32) (float32, float64)
	scores    []float32
	scaled    []float32
	wide      []float32
	top       []candidate
	chooser   *cpukernels.Chooser
}

func newSampler(pool *cpukernels.Pool) sampler {
	return sampler{logSumExp: pool.LogSumExp, chooser: pool.NewChooser()}
}

// copyOf returns raw minus offset, valid until the next call.
func (s *sampler) copyOf(raw []float32, offset float32) []float32 {
	s.scores = append(s.scores[:0], raw...)
	if offset != 0 {
		for i := range s.scores {
			s.scores[i] -= offset
		}
	}
	return s.scores
}

// padded returns scores with forbidden ones up to a width, valid until the next call.
func (s *sampler) padded(scores []float32, width int) []float32 {
	if len(scores) == width {
		return scores
	}
	for s.wide = append(s.wide[:0], scores...); len(s.wide) < width; {
		s.wide = append(s.wide, forbidden)
	}
	return s.wide
}

// best returns the k highest scores that are not forbidden, best first, valid until the next call.
// Among equal scores the lower id wins.
func (s *sampler) best(scores []float32, k int) []candidate {
	s.top = s.top[:0]
	for _, id := range s.chooser.Best(scores, k) {
		s.top = append(s.top, candidate{int(id), scores[id]})
	}
	slices.SortFunc(s.top, func(a, b candidate) int { return cmp.Or(cmp.Compare(b.score, a.score), a.id-b.id) })
	return s.top
}

// tempered returns (scores − their largest) / temperature, and the log of the sum of its exponentials.
func (s *sampler) tempered(scores []float32, temperature float64) ([]float32, float64) {
	largest, _ := s.logSumExp(scores)
	inverse := float32(min(1/temperature, math.MaxFloat32))
	s.scaled = slices.Grow(s.scaled[:0], len(scores))[:len(scores)]
	for i, score := range scores {
		s.scaled[i] = (score - largest) * inverse
	}
	_, logSum := s.logSumExp(s.scaled)
	return s.scaled, logSum
}

// filter lists, for a beam search, the tokens that pass the filters, at least `least` of them, best first.
func (s *sampler) filter(scores []float32, how *Sampling, least int) []candidate {
	// Without top-k, look at ever more tokens until top-p or min-p cuts the list short.
	k, total := max(how.TopK, least), 0.0
	if how.TopK == 0 {
		_, logSum := s.tempered(scores, how.Temperature)
		k, total = max(64, least), math.Exp(logSum)
	}
	for ; ; k *= 16 {
		top := s.best(scores, k)
		if how.TopK > 0 {
			total = how.mass(top)
		}
		before := 0.0
		for i, c := range top {
			weight := how.weight(c, top[0])
			if i >= least && (how.TopP < 1 && before >= how.TopP*total || weight < how.MinP) {
				return top[:i]
			}
			before += weight
		}
		if how.TopK > 0 || len(top) < k {
			return top
		}
	}
}

// weight is c's probability relative to that of the best candidate.
func (s *Sampling) weight(c, best candidate) float64 {
	return math.Exp(float64(c.score-best.score) / s.Temperature)
}

func (s *Sampling) mass(top []candidate) float64 {
	total := 0.0
	for _, c := range top {
		total += s.weight(c, top[0])
	}
	return total
}

// draw returns the token that a chance from 0 to 1 gives, or -1 if all are forbidden.
func (s *sampler) draw(scores []float32, how *Sampling, chance float64) int {
	if !how.filters() {
		return s.drawFromAll(scores, how.Temperature, chance)
	}
	return s.chooser.Draw(scores, how.TopK, how.Temperature, how.TopP, how.MinP, chance)
}

// drawFromAll finds the block in which the cumulative probability passes `left`, and then the token.
func (s *sampler) drawFromAll(scores []float32, temperature, left float64) int {
	const blockSize = 512
	scaled, logSum := s.tempered(scores, temperature)
	for start := 0; start < len(scaled); start += blockSize {
		block := scaled[start:min(start+blockSize, len(scaled))]
		largest, blockLogSum := s.logSumExp(block)
		if largest == forbidden {
			continue
		}
		if share := math.Exp(blockLogSum - logSum); share <= left {
			left -= share
			continue
		}
		for i, score := range block {
			if left -= math.Exp(float64(score) - logSum); left < 0 {
				return start + i
			}
		}
	}
	return slices.Index(scaled, 0) // rounding left a sliver over; it goes to the best token
}
