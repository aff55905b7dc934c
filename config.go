package cleave

import "github.com/cleave/cleave/internal/job/deepspeed"

// ReadDeepSpeedConfig returns the options that a DeepSpeed JSON config asks for, for training or for
// init_inference, and the keys that do not apply. Change the options before Open to override it.
// A value that cleave cannot honour is an error that matches ErrUnsupported.
func ReadDeepSpeedConfig(path string) (options Options, unused []string, err error) {
	c, err := deepspeed.Read(path)
	return Options{Ranks: c.Ranks, DType: c.DType, GroupSize: c.GroupSize, Symmetric: c.Symmetric, MaxContext: c.MaxTokens}, c.Unused, err
}
