package request

import "github.com/tlogfs/tlogfs/engine/codec"

// Marshal is codec.Marshal.
func Marshal(value any) []byte { return codec.Marshal(value) }

// Unmarshal is codec.Unmarshal.
func Unmarshal(encoded []byte, value any) error { return codec.Unmarshal(encoded, value) }
