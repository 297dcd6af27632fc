// Package codec is the one dialect of CBOR in which tlogfs stores and sends its commands, states and messages.
package codec

import (
	"math"

	"github.com/fxamacker/cbor/v2"
)

var (
	// Names are any bytes, so strings are encoded as byte strings. Sorted keys make every replica's encoding the same.
	encoder, _ = cbor.EncOptions{String: cbor.StringToByteString, Sort: cbor.SortBytewiseLexical}.EncMode()
	decoder, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32,
	}.DecMode()
)

// Marshal encodes a command, a state or a message as CBOR.
func Marshal(value any) []byte {
	encoded, err := encoder.Marshal(value)
	if err != nil {
		panic(err) // only a type that cannot be encoded fails
	}
	return encoded
}

// Unmarshal decodes what Marshal made. A field it does not know is an error, not something to drop.
func Unmarshal(encoded []byte, value any) error { return decoder.Unmarshal(encoded, value) }
