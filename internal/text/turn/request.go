package turn

import (
	"slices"

	"github.com/cleave/cleave/internal/text/schema"
)

// A Tool is a function that a model may call.
type Tool struct {
	Name string
	// Parameters is a JSON Schema, as a value of package ordered. Strict holds each call to it.
	Parameters any
	Strict     bool
	// enforced is Parameters, once Grammar has made each call match them.
	enforced *schema.Schema
}

// A Choice says whether a reply has calls.
type Choice int

// The choices.
const (
	MayCall Choice = iota
	MustCall
	MustNotCall
)

// A Request says what the next turn may hold.
type Request struct {
	Format
	// Tools need a Format that HasCalls.
	Tools  []Tool
	Choice Choice
	// Single allows only one call.
	Single bool
	// Schema, if not nil, is what the content has to match.
	Schema any
	// Prompt is the text that the reply follows. If that Continues a message, Begun is the message so far.
	Prompt, Begun string
	Continues     bool
	// EarlierCalls counts those in the conversation.
	EarlierCalls int
}

// A Call has its arguments as the text of a JSON object.
type Call struct{ ID, Name, Arguments string }

func (r *Request) readsCalls() bool { return len(r.Tools) > 0 && r.Choice != MustNotCall }

// Stop returns the token with which the family ends a turn of calls, or "".
func (r *Request) Stop() string {
	if !r.readsCalls() {
		return ""
	}
	return r.calls.stop
}

// Markers are the texts that a Parser has to see, even if they are special tokens.
func (r *Request) Markers() []string { return slices.Concat(r.reasoningMarkers(), r.callMarkers()) }

func (r *Request) reasoningMarkers() []string {
	if r.reasoning == nil {
		return nil
	}
	return markersIn(r.reasoning.open, r.reasoning.close, r.reasoning.header, r.reasoning.answer)
}

func (r *Request) callMarkers() []string {
	if len(r.Tools) == 0 {
		return nil
	}
	return r.calls.markers()
}

// How far the prompt has taken the reasoning.
type stage int

const (
	beforeReasoning stage = iota
	inReasoning
	afterReasoning
)

func (r *Request) stage() stage {
	const longestMarker = 64
	if r.reasoning == nil {
		return afterReasoning
	}
	ends := func(p pattern) bool {
		return (`.*` + p + `\s*`).language().Has(r.Prompt[max(len(r.Prompt)-longestMarker, 0):])
	}
	isOpen := (`\s*` + r.reasoning.open + `.*`).language().Has(r.Begun) && !(`.*` + r.reasoning.close + `.*`).language().Has(r.Begun)
	switch {
	case ends(r.reasoning.open) || isOpen:
		return inReasoning
	case ends(r.reasoning.close) || r.Continues:
		return afterReasoning
	}
	return beforeReasoning
}
