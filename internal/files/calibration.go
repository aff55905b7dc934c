package files

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/text"
	"github.com/cleave/cleave/models/graph"
)

// The activations of all tokens are held at once, and attention's time grows with the square of a window.
const (
	leastCalibrationTokens = 16
	mostCalibrationTokens  = 16384
	calibrationWindow      = 512
)

// calibrationWindows cuts the start of the text into sequences, each of which begins as a prompt does.
func (q Quantization) calibrationWindows(ctx context.Context, repo *Repository, g *graph.Graph) (export.Text, error) {
	const mostBytesPerToken = 16
	load, err := repo.FetchTokenizer(ctx, q.Tokenizer, "")
	if err != nil {
		return export.Text{}, err
	}
	codec, err := load()
	if err != nil {
		return export.Text{}, fmt.Errorf("calibration: %w", err)
	}
	start := q.Text[:min(len(q.Text), mostCalibrationTokens*mostBytesPerToken)]
	ids, err := codec.Encode(start, false)
	opening, openingErr := codec.Encode("", true)
	switch vocabulary := g.Vocabulary().Width(); {
	case err != nil || openingErr != nil:
		return export.Text{}, cmp.Or(err, openingErr)
	case len(ids) < leastCalibrationTokens:
		return export.Text{}, fmt.Errorf("the calibration text has %d tokens; it needs at least %d, and should have thousands", len(ids), leastCalibrationTokens)
	case slices.Max(slices.Concat(ids, opening)) >= vocabulary:
		return export.Text{}, fmt.Errorf("the calibration text has a token outside the model's vocabulary of %d", vocabulary)
	case len(ids) > mostCalibrationTokens || len(start) < len(q.Text):
		ids = ids[:min(len(ids), mostCalibrationTokens)]
		q.Pool.Warn(fmt.Sprintf("calibrating on only the first %d tokens of the text", len(ids)))
	}
	var windows [][]int
	for window := range slices.Chunk(ids, max(min(calibrationWindow, cmp.Or(g.Context, calibrationWindow))-len(opening), 1)) {
		windows = append(windows, slices.Concat(opening, window))
	}
	prose, words := proseTokens(codec, g.Vocabulary().Width())
	return export.Text{Opening: opening, Windows: windows, Prose: prose, Words: words}, nil
}

var (
	prosePattern = regexp.MustCompile(`^ ?[\pL\pM\p{Pd}\p{Pi}\p{Pf}.,;:!?'"，。、\n]+$|^ $`)
	wordPattern  = regexp.MustCompile(`^ [\pL\pM]{2,}$`)
)

func proseTokens(codec *text.Codec, vocabulary int) (prose, words []int) {
	for id := range vocabulary {
		// A tokenizer may drop the space that starts a text. An id that it lacks is no prose.
		piece := strings.TrimPrefix(codec.Decode([]int{id, id}, true), codec.Decode([]int{id}, true))
		if prosePattern.MatchString(piece) {
			prose = append(prose, id)
		}
		if wordPattern.MatchString(piece) {
			words = append(words, id)
		}
	}
	return prose, words
}
