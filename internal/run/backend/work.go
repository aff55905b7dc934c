package backend

import (
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/code"
)

// Work is the running cost of a rank's steps. Its Time is by code.Kind.
type Work = cpukernels.Cost

var _ [cpukernels.Tags - code.Kinds]struct{} // each kind is a tag
