package logstate

import (
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// This file has a log's digest, and its archive's place in the chain of its series. All of it needs cluster version 2.

// Digest is the SHA-256 of the records that a closed log has kept.
type Digest struct {
	// First and Next are the records that it covers. A trim makes it void.
	First uint64 `cbor:"1,keyasint,omitempty"`
	Next  uint64 `cbor:"2,keyasint,omitempty"`
	// Sum is nil while the digest is wanted and has not been computed.
	Sum []byte `cbor:"3,keyasint,omitempty"`
}

// Chain says what a log's archive is chained to. One field is set.
type Chain struct {
	Previous *Link `cbor:"1,keyasint,omitempty"`
	// Break is why there is no Previous, as the archive is to record it.
	Break string `cbor:"2,keyasint,omitempty"`
}

// Link describes the archive of a predecessor.
type Link struct {
	Seal      [32]byte `cbor:"1,keyasint"`
	URL       string   `cbor:"2,keyasint"`
	Name      string   `cbor:"3,keyasint"` // of its directory
	EndRecord uint64   `cbor:"4,keyasint,omitempty"`
	LastTime  int64    `cbor:"5,keyasint,omitempty"`
	Expiry    [32]byte `cbor:"6,keyasint"` // the hash of its ExpiryKey
}

// Sealing is the part of a job that makes a sealed archive. It is replaced and never changed.
type Sealing struct {
	// ExpiryKey, Series and Chain are fixed before the job writes anything, so that all its attempts agree.
	ExpiryKey [16]byte `cbor:"1,keyasint"`
	Series    uint64   `cbor:"2,keyasint,omitempty"`
	Chain     Chain    `cbor:"3,keyasint,omitzero"`
	// Hashes goes with the job's Parts.
	Hashes []byte `cbor:"4,keyasint,omitempty"`
	// Name, LastTime and Digest are set with the job's Manifest.
	Name     string `cbor:"5,keyasint,omitempty"`
	LastTime int64  `cbor:"6,keyasint,omitempty"`
	Digest   []byte `cbor:"7,keyasint,omitempty"`
}

// WantedDigest returns a request for the digest of the records that the log has now.
func (s *State) WantedDigest() *Digest { return &Digest{First: s.First.Record, Next: s.Next.Record} }

func (s *State) covers(d *Digest) bool {
	return d != nil && s.Phase != Open && s.Phase != Deleted && d.First == s.First.Record && d.Next == s.Next.Record
}

// KnownDigest returns the SHA-256 of a closed log's bytes, or nil.
func (s *State) KnownDigest() []byte {
	if !s.covers(s.Digest) {
		return nil
	}
	return s.Digest.Sum
}

// DigestIsWanted reports whether the digest has been asked for, and is not known yet.
func (s *State) DigestIsWanted() bool { return s.covers(s.Digest) && s.Digest.Sum == nil }

// DigestIsDue reports whether the log must be read for its digest. An archive that is under way yields it too.
func (s *State) DigestIsDue() bool {
	return s.DigestIsWanted() && (s.Phase != Archiving || s.ArchiveJob().Error != "")
}

func (s *State) putDigest(d *Digest) error {
	if !s.covers(d) {
		return errcode.Already.New("the log has changed since its digest was begun")
	}
	if s.KnownDigest() == nil {
		s.Digest = d
	}
	return nil
}

// Seal returns the hash that vouches for the log's archive and those before it, or nil.
func (s *State) Seal() []byte {
	if job := s.ArchiveJob(); job != nil && job.Sealing != nil {
		return job.Manifest
	}
	return nil
}

// AwaitsChain reports whether the log's archive cannot begin, because it is not known yet what comes before it.
func (s *State) AwaitsChain() bool { return s.Phase == Archiving && s.Origin != nil && s.Chain == nil }

// putChain keeps the nearest link that the log is told of. A job that has begun has its own copy.
func (s *State) putChain(c *Chain) {
	switch old := s.Chain; {
	case old == nil:
	case c.Previous == nil, old.Previous != nil && old.Previous.EndRecord > c.Previous.EndRecord:
		return
	}
	s.Chain = c
}

// sealedAlike reports whether a report is from an attempt that agrees with those before it. Two leaders may each begin a job.
func (j *Job) sealedAlike(report *Job) bool {
	if j.Sealing == nil || report.Sealing == nil {
		return j.Sealing == report.Sealing || j.URL == ""
	}
	return j.Sealing.ExpiryKey == report.Sealing.ExpiryKey
}
