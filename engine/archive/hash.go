package archive

import (
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
)

// Hash is a SHA-256. As text it is in hex.
type Hash [sha256.Size]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(h) {
		return fmt.Errorf("a SHA-256 is %d hex digits", hex.EncodedLen(len(h)))
	}
	*h = Hash(decoded)
	return nil
}

// Contents is what the manifest of a sealed archive says of its records.
type Contents struct {
	// Digest covers the records' bytes, and RunsDigest their times, writers and lengths.
	Digest, RunsDigest Hash
	// FirstTime is the commit time of the first record, or 0 if there is none.
	FirstTime int64
}

// resumableHash is a hash whose state can be saved. Those of the standard library are.
type resumableHash interface {
	hash.Hash
	encoding.BinaryAppender
	encoding.BinaryUnmarshaler
}

// hasher computes Contents from an archive's chunks, which it must be given in order.
type hasher struct {
	data, tables resumableHash
	begun        bool
	firstTime    int64
}

func newHasher() *hasher {
	return &hasher{data: sha256.New().(resumableHash), tables: sha256.New().(resumableHash)}
}

func (h *hasher) add(table, data []byte, firstTime int64) {
	if !h.begun {
		h.begun = true
		h.firstTime = firstTime
	}
	h.tables.Write(le.AppendUint32(nil, uint32(len(table))))
	h.tables.Write(table)
	h.data.Write(data)
}

func (h *hasher) contents() Contents {
	return Contents{Digest: Hash(h.data.Sum(nil)), RunsDigest: Hash(h.tables.Sum(nil)), FirstTime: h.firstTime}
}

// save returns the hasher's state, or nothing if there is no hasher.
func (h *hasher) save() (string, error) {
	if h == nil {
		return "", nil
	}
	state, dataErr := h.data.AppendBinary(le.AppendUint64(nil, uint64(h.firstTime)))
	state, tablesErr := h.tables.AppendBinary(state)
	return string(state), errors.Join(dataErr, tablesErr)
}

func (h *hasher) resume(state string) error {
	const timeBytes = 8
	if len(state) < timeBytes {
		return errors.New("the saved progress has no hashes")
	}
	h.begun = true
	h.firstTime = int64(le.Uint64([]byte(state)))
	both := []byte(state[timeBytes:])
	return errors.Join(h.data.UnmarshalBinary(both[:len(both)/2]), h.tables.UnmarshalBinary(both[len(both)/2:]))
}
