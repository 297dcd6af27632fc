package main

import (
	"fmt"
	"reflect"
	"time"

	"github.com/alecthomas/kong"

	"github.com/tlogfs/tlogfs/engine/meta"
)

// size, duration and moment are flags that take the same spellings as attributes and views do.
type (
	size     uint64
	duration time.Duration
	moment   time.Time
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

func (m *moment) UnmarshalText(text []byte) error {
	parsed, err := meta.ParseTime(string(text), time.Now())
	*m = moment(parsed)
	return err
}

// decodeString keeps an argument's bytes. Kong passes strings through JSON, which replaces what is not UTF-8.
func decodeString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(fmt.Sprint(token.Value))
	}
	return err
}
