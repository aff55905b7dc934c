package source

import (
	"crypto/sha256"
	"fmt"
	"hash"

	"github.com/cleave/cleave/internal/files/checkpoint"
)

// A digester samples large tensors, as no rank is to read the whole model. That tells apart two
// revisions or two fine-tunes, though not a damaged copy.
type digester struct {
	hash    hash.Hash
	release func()
}

func newDigester(release func()) digester { return digester{sha256.New(), release} }

func (d digester) add(data []byte, header ...any) {
	const samples, sampleBytes = 4, 16 << 10
	fmt.Fprintln(d.hash, header...)
	length := min(sampleBytes, len(data))
	for i := range samples {
		d.hash.Write(data[(len(data)-length)*i/(samples-1):][:length])
	}
	d.release()
}

func (d digester) sum() string { return string(d.hash.Sum(nil)) }

func digest(files *checkpoint.Checkpoint) string {
	d := newDigester(files.Release)
	for _, name := range files.Names() {
		tensor, _ := files.Tensor(name)
		d.add(tensor.Data, name, tensor.DType, tensor.Shape)
	}
	return d.sum()
}
