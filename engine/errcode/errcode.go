// Package errcode defines the errors that tlogfs reports to its users. Each has a
// code for programs, tested with errors.Is, and a message for people.
package errcode

import (
	"context"
	"errors"
	"fmt"
)

// Code is a kind of error. The numbers are stored and sent, so they never change.
type Code uint8

// The codes, each with the errno that the mount gives for it.
const (
	Unavailable  Code = iota + 1 // EIO: no quorum, or no answer from a store; a write may have happened
	Damaged                      // EIO: no good copy of some records
	NotFound                     // ENOENT
	Exists                       // EEXIST
	NotDir                       // ENOTDIR
	IsDir                        // EISDIR
	NotEmpty                     // ENOTEMPTY
	NameTooLong                  // ENAMETOOLONG
	Loop                         // ELOOP
	Denied                       // EACCES
	NotPermitted                 // EPERM
	Closed                       // EPERM: the log takes no more records
	NotAtEnd                     // EPERM: the log does not end where the writer expected
	Busy                         // EBUSY
	Already                      // EALREADY
	Invalid                      // EINVAL
	Trimmed                      // ERANGE
	Conflict                     // EAGAIN: a pointer has moved, or a lock is taken
	Deleted                      // ESTALE
	NoSpace                      // ENOSPC
	NoAttribute                  // ENODATA
	Unsupported                  // EOPNOTSUPP
	TooLarge                     // E2BIG
	TooMany                      // EDQUOT
	LockLost                     // ENOLCK
	Interrupted                  // EINTR
	OutOfOrder                   // EIO: a producer's earlier batch has not been appended
	ReadOnly                     // EROFS: the certificate or the mount allows no change
)

func (c Code) Error() string { return fmt.Sprintf("tlogfs error %d", uint8(c)) }

// New returns an error with this code.
func (c Code) New(format string, args ...any) error { return &Error{c, fmt.Sprintf(format, args...)} }

// Error is a code and a message that explains the cause.
type Error struct {
	Code    Code   `cbor:"1,keyasint"`
	Message string `cbor:"2,keyasint"`
}

func (e *Error) Error() string { return e.Message }

// Is makes errors.Is(err, errcode.NotFound) work.
func (e *Error) Is(target error) bool { return target == error(e.Code) }

// Err returns e as an error. A nil e gives a nil error, rather than an interface that holds a nil pointer.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	return e
}

// From converts any error to an Error, and keeps its code if it has one. It returns nil for nil.
func From(err error) *Error {
	if err == nil {
		return nil
	}
	if known, ok := errors.AsType[*Error](err); ok {
		return &Error{known.Code, err.Error()}
	}
	if errors.Is(err, context.Canceled) {
		return &Error{Interrupted, err.Error()}
	}
	return &Error{Unavailable, err.Error()}
}

// Uncertain reports whether an error leaves it open whether the request took effect.
func Uncertain(err error) bool {
	return errors.Is(err, Unavailable) || errors.Is(err, Interrupted)
}
