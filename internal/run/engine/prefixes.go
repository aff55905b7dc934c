package engine

import (
	"container/list"
	"crypto/sha256"
	"encoding/binary"

	"github.com/cleave/cleave/internal/run/backend"
)

// A digest names the contents of a full page: its tokens, all those before it, and the way that
// their positions were encoded.
type digest [sha256.Size]byte

// prefixes finds full pages by their contents. A page that no sequence holds is idle: it keeps its
// contents until it is needed for something else.
type prefixes struct {
	pageOf   map[digest]int32
	digestOf map[int32]digest
	// idle lists pages, the least recently used first, and idleAt finds them there.
	idle   list.List
	idleAt map[int32]*list.Element
}

// maxIdle bounds the idle pages. The cache may grow to most of the machine's memory, which is for
// running requests to take and not for prompts that may never come again.
func maxIdle(pages int) int { return min(pages/4, 256) }

// nextDigest names the page that follows seq's named ones.
func (seq *sequence) nextDigest() digest {
	data := make([]byte, 0, sha256.Size+4+4*backend.PageTokens)
	data = binary.LittleEndian.AppendUint32(append(data, seq.digest[:]...), uint32(seq.encoding))
	for _, token := range seq.tokens[seq.named*backend.PageTokens:][:backend.PageTokens] {
		data = binary.LittleEndian.AppendUint32(data, uint32(token))
	}
	return sha256.Sum256(data)
}

// adopt gives seq the known pages that continue it, short of the first token whose logits it
// wants, and returns the number of tokens saved.
func (p *pages) adopt(seq *sequence) int {
	before := seq.cached
	for !seq.private && seq.cached == seq.named*backend.PageTokens && seq.cached+backend.PageTokens <= seq.wanted {
		name := seq.nextDigest()
		page, known := p.pageOf[name]
		if !known {
			break
		}
		p.hold(page)
		seq.pages, seq.cached = append(seq.pages, page), seq.cached+backend.PageTokens
		seq.digest, seq.named = name, seq.named+1
	}
	return seq.cached - before
}

// publish names the pages that seq has filled. It trades one that is known already for the known copy.
func (p *pages) publish(seq *sequence) {
	for ; !seq.private && seq.named < seq.cached/backend.PageTokens; seq.named++ {
		seq.digest = seq.nextDigest()
		own := seq.pages[seq.named]
		if page, known := p.pageOf[seq.digest]; known {
			p.hold(page)
			p.drop(own)
			seq.pages[seq.named] = page
		} else {
			p.pageOf[seq.digest], p.digestOf[own] = own, seq.digest
		}
	}
}

// trimIdle frees the least recently used idle pages until at most `keep` remain.
func (p *pages) trimIdle(keep int) {
	for p.idle.Len() > keep {
		page := p.idle.Remove(p.idle.Front()).(int32)
		delete(p.pageOf, p.digestOf[page])
		delete(p.digestOf, page)
		delete(p.idleAt, page)
		p.free = append(p.free, page)
	}
}
