package models

import "github.com/cleave/cleave/models/graph"

// A guesser is a layer for multi-token prediction. It joins a token's embedding to the hidden features that
// gave the token, takes that through one more block, and uses the model's own embedding and head.
type guesser struct {
	// scope holds the tensors, and block is the scope of the block within it, if it has one.
	scope, block                           string
	tokenNorm, hiddenNorm, merge, headNorm string
	// copies are the beginnings of the names of the scope's own embedding and head.
	copies []string
	// like is a layer of the model whose block is of the same kind.
	like int
}

func (m *llamaLike) buildGuesser(c *Config, g *graph.Builder) *graph.Node {
	names, own := m.guesser, g.Scope(m.guesser.scope)
	own.Skip(names.copies...)
	hidden, tokens := g.Given(m.hidden), g.Scope(c.body).Embed("embed_tokens", m.vocab, m.hidden)
	joined := own.Join(own.Norm(names.tokenNorm, tokens, m.norm), own.Norm(names.hiddenNorm, hidden, m.norm))
	block := own
	if names.block != "" {
		block = own.Scope(names.block)
	}
	x := m.block(names.like, block, own.Linear(names.merge, joined, m.hidden, unbiased))
	return m.head(c, g, own.Norm(names.headNorm, x, m.norm), tokens)
}
