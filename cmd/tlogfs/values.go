package main

import (
	"time"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// size and duration are flags that take the same spellings as attributes do.
type (
	size     uint64
	duration time.Duration
)

func (s *size) UnmarshalText(text []byte) error {
	parsed, err := meta.ParseSize(string(text))
	*s = size(parsed)
	return err
}

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := meta.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}
