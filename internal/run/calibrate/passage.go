package calibrate

import (
	"math/rand/v2"
	"slices"

	"github.com/cleave/cleave/cpukernels"
)

// A passage is a sequence that the model is writing.
type passage struct {
	ids    []int
	random *rand.Rand
	// prose marks one that starts with a few unlikely words, and keeps to letters and punctuation. Left to itself, a tuned model
	// falls back on the exercises and the code of its last training, which reach few of the directions that its inputs can take.
	prose bool
}

// begin leaves one passage in six to the model.
func (w writer) begin(number int) passage {
	p := passage{random: rand.New(rand.NewPCG(uint64(number), 0)), prose: number%6 != 0 && len(w.Text.Words) > 0}
	if p.prose {
		p.ids = append(slices.Clone(w.Text.Opening), w.Text.Words[p.random.IntN(len(w.Text.Words))])
	} else {
		p.ids = append(slices.Clone(w.Text.Opening), p.random.IntN(w.Model.Graph.Vocabulary().Width()))
	}
	return p
}

func (w writer) extend(p *passage, logits []float32, chooser *cpukernels.Chooser) {
	// A passage that once becomes a list of random words stays one, so the rest avoids the least likely tokens.
	const unlikelyWords, unlikely, likely = 3, 1.5, 0.95
	if !p.prose {
		p.ids = append(p.ids, chooser.Draw(logits, 0, 1, 1, 0, p.random.Float64()))
		return
	}
	allowed, temperature, topP := w.Text.Prose, 1.0, likely
	if len(p.ids) < len(w.Text.Opening)+unlikelyWords {
		allowed, temperature, topP = w.Text.Words, unlikely, 1
	}
	for i, id := range allowed { // they rise, so none is overwritten before it is read
		logits[i] = logits[id]
	}
	p.ids = append(p.ids, allowed[max(chooser.Draw(logits[:len(allowed)], 0, temperature, topP, 0, p.random.Float64()), 0)])
}
