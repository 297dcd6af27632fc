package pb

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tlogfs/tlogfs/engine/errcode"
)

var errorTable = map[errcode.Code]struct {
	reason string
	code   codes.Code
}{
	errcode.Unavailable:  {"UNAVAILABLE", codes.Unavailable},
	errcode.Damaged:      {"DAMAGED", codes.DataLoss},
	errcode.NotFound:     {"NOT_FOUND", codes.NotFound},
	errcode.Exists:       {"EXISTS", codes.AlreadyExists},
	errcode.NotDir:       {"NOT_DIR", codes.FailedPrecondition},
	errcode.IsDir:        {"IS_DIR", codes.FailedPrecondition},
	errcode.NotEmpty:     {"NOT_EMPTY", codes.FailedPrecondition},
	errcode.NameTooLong:  {"NAME_TOO_LONG", codes.InvalidArgument},
	errcode.Loop:         {"LOOP", codes.FailedPrecondition},
	errcode.Denied:       {"DENIED", codes.PermissionDenied},
	errcode.NotPermitted: {"NOT_PERMITTED", codes.PermissionDenied},
	errcode.Closed:       {"CLOSED", codes.FailedPrecondition},
	errcode.NotAtEnd:     {"NOT_AT_END", codes.Aborted},
	errcode.Busy:         {"BUSY", codes.FailedPrecondition},
	errcode.Already:      {"ALREADY", codes.AlreadyExists},
	errcode.Invalid:      {"INVALID", codes.InvalidArgument},
	errcode.Trimmed:      {"TRIMMED", codes.OutOfRange},
	errcode.Conflict:     {"CONFLICT", codes.Aborted},
	errcode.Deleted:      {"DELETED", codes.NotFound},
	errcode.NoSpace:      {"NO_SPACE", codes.ResourceExhausted},
	errcode.NoAttribute:  {"NO_ATTRIBUTE", codes.NotFound},
	errcode.Unsupported:  {"UNSUPPORTED", codes.Unimplemented},
	errcode.TooLarge:     {"TOO_LARGE", codes.ResourceExhausted},
	errcode.TooMany:      {"TOO_MANY", codes.ResourceExhausted},
	errcode.LockLost:     {"LOCK_LOST", codes.Aborted},
	errcode.Interrupted:  {"INTERRUPTED", codes.Canceled},
	errcode.OutOfOrder:   {"OUT_OF_ORDER", codes.Aborted},
	errcode.ReadOnly:     {"READ_ONLY", codes.PermissionDenied},
}

// ToStatus turns an error into a gRPC status that carries its errcode. An error that is already a status is
// returned as it is.
func ToStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	known := errcode.From(err)
	row := errorTable[known.Code]
	s, err := status.New(row.code, strings.ToValidUTF8(known.Message, "\uFFFD")).WithDetails(&Error{Reason: row.reason})
	if err != nil {
		return err
	}
	return s.Err()
}

// FromStatus recovers the error that was given to ToStatus, in which case answered is true. Any other status
// comes from gRPC itself, and leaves the outcome of the request unknown.
func FromStatus(err error) (known *errcode.Error, answered bool) {
	s := status.Convert(err)
	for _, detail := range s.Details() {
		if detail, ok := detail.(*Error); ok {
			for code, row := range errorTable {
				if row.reason == detail.Reason {
					return &errcode.Error{Code: code, Message: s.Message()}, true
				}
			}
		}
	}
	code := errcode.Unavailable
	switch s.Code() {
	case codes.ResourceExhausted:
		code = errcode.TooLarge
	case codes.Unimplemented:
		code = errcode.Unsupported
	}
	return &errcode.Error{Code: code, Message: s.Message()}, false
}
