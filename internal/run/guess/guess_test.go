package guess_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/cleave/cleave/internal/run/guess"
)

func TestLookupFollowsTheLongestMatch(t *testing.T) {
	for name, c := range map[string]struct{ tokens, want []int }{
		"no match":             {[]int{1, 2, 3}, nil},
		"one token":            {[]int{7}, nil},
		"longer beats later":   {[]int{1, 2, 3, 4, 5, 9, 2, 6, 1, 2}, []int{3, 4, 5, 9}},
		"later among equals":   {[]int{1, 2, 1, 3, 4, 5, 6, 1}, []int{3, 4, 5, 6}},
		"a loop goes round":    {[]int{9, 1, 2, 3, 1}, []int{2, 3, 1, 2}},
		"one token over again": {slices.Repeat([]int{5}, 200), []int{5, 5, 5, 5}},
	} {
		var got []int
		for _, g := range guess.Lookup(nil, c.tokens, 4) {
			got = append(got, g.Token)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestARecordLearnsAndForgets(t *testing.T) {
	var all guess.Record
	own, other := guess.Record{Wider: &all}, guess.Record{Wider: &all}
	sure, unsure := guess.Drafted(1, 0.99), guess.Drafted(2, 0.1)
	usual := [2]float64{own.Chance(sure.Clue), own.Chance(unsure.Clue)}
	for i := range 400 {
		own.Check([]guess.Guess{sure}, []int{i % 4})
		own.Check([]guess.Guess{guess.Drafted(1, 0.5), unsure}, []int{0, 2}) // after a mismatch, nothing counts
	}
	if math.Abs(own.Chance(sure.Clue)-0.25) > 0.01 || math.Abs(other.Chance(sure.Clue)-0.25) > 0.01 || own.Chance(unsure.Clue) != usual[1] {
		t.Errorf("the chances are %v, %v and %v", own.Chance(sure.Clue), other.Chance(sure.Clue), own.Chance(unsure.Clue))
	}
	for range 3000 {
		own.Fade()
		all.Fade()
	}
	if math.Abs(own.Chance(sure.Clue)-usual[0]) > 0.01 {
		t.Errorf("the chance stays at %v", own.Chance(sure.Clue))
	}
}

func TestCostsFindTheShapeOfANoisyDriftingMachine(t *testing.T) {
	for _, free := range []float64{1, 4, 16} {
		costs, random := guess.NewCosts(false), rand.New(rand.NewPCG(1, 1))
		for step := range 1000 {
			rows := 1 << random.IntN(6)
			costs.Note(rows, time.Duration(max(float64(rows), free)*(1+float64(step)/200)*(1+0.1*random.Float64())*1e6))
			costs.Fade()
		}
		for _, rows := range []int{2, 4, 8, 16, 32} {
			if got, want := costs.Of(rows)/costs.Of(1), max(float64(rows), free)/free; math.Abs(got/want-1) > 0.15 {
				t.Errorf("with %v free rows, %d cost %.2f times one, want %v", free, rows, got, want)
			}
		}
	}
}

func TestAChoiceTakesTheLikeliestGuessesThatFit(t *testing.T) {
	var record guess.Record
	likely, unlikely := slices.Repeat([]guess.Guess{guess.Drafted(1, 1)}, 8), slices.Repeat([]guess.Guess{guess.Drafted(1, 0)}, 8)
	for name, c := range map[string]struct {
		choice guess.Choice
		want   []int
	}{
		"little room":       {guess.Choice{Rows: 2, Spare: 3}, []int{0, 3}},
		"a full batch":      {guess.Choice{Rows: 128, Spare: 99}, []int{0, 0}},
		"forced":            {guess.Choice{Rows: 128, Spare: 99, Least: 2}, []int{2, 2}},
		"forced in no room": {guess.Choice{Rows: 128, Spare: 2, Least: 2}, []int{1, 1}},
	} {
		costs, got := guess.NewCosts(false), make([]int, 2)
		costs.Note(1, time.Millisecond)
		c.choice.Offer(0, &record, unlikely, 0)
		c.choice.Offer(1, &record, likely, 0)
		if c.choice.Best(&costs, 0, got); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestExpertsGuessLess(t *testing.T) {
	var counts [2][1]int
	for i, experts := range []bool{false, true} {
		costs, choice := guess.NewCosts(experts), guess.Choice{Rows: 1, Spare: 99}
		costs.Note(1, time.Millisecond)
		choice.Offer(0, new(guess.Record), nil, 16)
		choice.Best(&costs, 0, counts[i][:])
	}
	if counts[1][0] >= counts[0][0] {
		t.Errorf("a dense model takes %v guesses, and one with experts %v", counts[0], counts[1])
	}
}

// A request may be cancelled between the scheduler's waking and its step.
func TestAStepWithoutRowsPromisesNothing(t *testing.T) {
	costs := guess.NewCosts(false)
	costs.Note(1, time.Millisecond)
	if rate := new(guess.Choice).Best(&costs, 0, nil); rate != 0 {
		t.Errorf("got %v tokens a second", rate)
	}
}
