package cleave

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/cleave/cleave/internal/text/grammar"
	"github.com/cleave/cleave/internal/text/schema"
	"github.com/cleave/cleave/internal/text/turn"
)

// constrain adds what a schema, the tools and the caller's filter ask for.
func (m *Model) constrain(r *request, d Decoding) error {
	if d.FilterLogits != nil {
		r.filter = &guardedFilter{filter: d.FilterLogits}
		r.Filter = r.filter.apply
	}
	reply := cmp.Or(r.reply, &turn.Request{})
	if len(d.JSONSchema) > 0 {
		var err error
		if reply.Schema, err = schema.Parse(d.JSONSchema); err != nil {
			return fmt.Errorf("%w: JSON schema: %w", ErrInvalidOption, err)
		}
	} else if len(reply.Tools) == 0 {
		return nil
	}
	codec, err := m.codec()
	if err != nil {
		return fmt.Errorf("a JSON schema needs a tokenizer: %w", err)
	}
	if id, ok := codec.SpecialID(reply.Stop()); ok && !d.IgnoreEOS {
		r.EOS = append(slices.Clip(r.EOS), id)
	}
	allowed, err := reply.Grammar()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidOption, err)
	} else if allowed != nil {
		ends := slices.DeleteFunc(slices.Clone(r.EOS), func(id int) bool { return id < 0 || id >= m.info.Vocabulary })
		r.Grammar = grammar.NewMatcher(allowed, codec.Trie(), ends)
	}
	return nil
}

// A guardedFilter keeps a caller's mistake from reaching the engine's threads, which all requests share.
type guardedFilter struct {
	filter func(ids []int, logits []float32)
	mu     sync.Mutex
	fault  error
}

// apply forbids every token after a fault, which ends the request.
func (g *guardedFilter) apply(ids []int, logits []float32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			g.fault = fmt.Errorf("FilterLogits panicked: %v", cause)
		} else if slices.ContainsFunc(logits, func(x float32) bool { return !(x <= math.MaxFloat32) }) {
			g.fault = fmt.Errorf("%w: FilterLogits gave NaN or plus infinity", ErrInvalidOption)
		}
		for i := 0; g.fault != nil && i < len(logits); i++ {
			logits[i] = float32(math.Inf(-1))
		}
	}()
	g.filter(slices.Clone(ids), logits)
}

// explain puts a fault in place of the error that it caused.
func (g *guardedFilter) explain(err error) error {
	if g == nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return cmp.Or(g.fault, err)
}
