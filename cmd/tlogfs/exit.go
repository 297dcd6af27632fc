package main

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/mirror"
	"github.com/tlogfs/tlogfs/tlog"
)

const exitCodesHelp = `Exit codes: 0 done, 1 failed, 2 bad usage or value, 3 not found, 4 not allowed,
5 refused in this state, 6 unavailable, 7 timed out, 8 trimmed, 9 damaged,
10 the consumer's command failed, 130 interrupted.`

const (
	exitUsage       = 2
	exitInterrupted = 130
)

// usageError reports an invalid command line.
type usageError struct{ error }

var (
	errTimedOut      = errors.New("timed out")
	errCommandFailed = errors.New("the command failed")
)

var exitCodes = []struct {
	code   int
	causes []error
}{
	{7, []error{errTimedOut}},
	{10, []error{errCommandFailed}},
	{exitInterrupted, []error{context.Canceled, tlog.ErrGaveUp}},
	{9, []error{errcode.Damaged, archive.ErrDamaged}},
	{8, []error{errcode.Trimmed, mirror.ErrGap}},
	{6, []error{errcode.Unavailable, errcode.Interrupted, archive.ErrTimeout}},
	{5, []error{
		errcode.Exists, errcode.NotEmpty, errcode.Closed, errcode.NotAtEnd, errcode.Busy, errcode.Already, errcode.Conflict,
		errcode.LockLost, mirror.ErrDiverged,
	}},
	{4, []error{errcode.Denied, errcode.NotPermitted, errcode.ReadOnly, archive.ErrDenied}},
	{3, []error{errcode.NotFound, errcode.Deleted, errcode.NoAttribute, archive.ErrNotFound}},
	{exitUsage, []error{errcode.Invalid, errcode.NameTooLong, archive.ErrBadURL}},
}

func exitCode(err error) int {
	if _, usage := errors.AsType[usageError](err); usage {
		return exitUsage
	}
	for _, row := range exitCodes {
		for _, cause := range row.causes {
			if errors.Is(err, cause) {
				return row.code
			}
		}
	}
	return 1
}
