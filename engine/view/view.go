// Package view names a range of a log and a way to read it, as the file name LOG@option,option does on the mount.
package view

import (
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/view/start"
	"github.com/tlogfs/tlogfs/tlog"
)

// View is a range of a log and a way to read it. The zero View is all that is kept.
type View struct {
	// At most one of these says where to start.
	From    *tlog.Seek
	Pointer string
	End     bool

	Before *uint64   // stop before this record
	Until  time.Time // stop before the first record committed at or after this

	// Series reads the log's predecessors first and, with Follow, goes on through its rotations. Pointer implies it.
	Series bool
	// Follow waits at the log's end for more, until the log closes.
	Follow bool
	// JSON shows each record as a line of JSON. It matters only where the view is read as bytes.
	JSON bool
	// Local reads what this node holds, with no quorum.
	Local bool
}

// takesValue says of each option whether it takes a value.
var takesValue = map[string]bool{
	"record": true, "offset": true, "since": true, "pointer": true, "before": true, "until": true,
	"end": false, "series": false, "follow": false, "json": false, "local": false,
}

// Split splits LOG@option,option. It is not ok if what follows the last @ is no list of options.
func Split(name string) (log, options string, ok bool) {
	at := strings.LastIndexByte(name, '@')
	if at <= 0 {
		return name, "", false
	}
	for option := range strings.SplitSeq(name[at+1:], ",") {
		key, _, hasValue := strings.Cut(option, "=")
		if wanted, known := takesValue[strings.ToLower(key)]; !known || wanted != hasValue {
			return name, "", false
		}
	}
	return name[:at], name[at+1:], true
}

// Parse reads a list of options. Ages count back from now, and a time with no zone is in now's zone.
func Parse(options string, now time.Time) (v View, err error) {
	for option := range strings.SplitSeq(options, ",") {
		key, value, _ := strings.Cut(option, "=")
		if err := v.Set(key, value, now); err != nil {
			return v, err
		}
	}
	return v, nil
}

// Set applies one option. A flag such as follow takes an empty value.
func (v *View) Set(key, value string, now time.Time) (err error) {
	var number uint64
	var moment time.Time
	hasStart := v.From != nil || v.Pointer != "" || v.End
	setsStart := true
	key = strings.ToLower(key)
	switch key {
	case "record":
		number, err = meta.ParseNumber(value)
		v.From = new(tlog.AtRecord(number))
	case "offset":
		number, err = meta.ParseNumber(value)
		v.From = new(tlog.AtOffset(number))
	case "since":
		moment, err = meta.ParseTime(value, now)
		v.From = new(tlog.AtTime(moment.UnixNano()))
	case "pointer":
		v.Pointer = value
		err = meta.CheckPointerName(value)
	case "end":
		v.End = true
	default:
		setsStart = false
		err = v.setOther(key, value, now)
	}
	if err != nil {
		return errcode.Invalid.New("%s: %v", key, err)
	}
	return start.Check(hasStart, setsStart)
}

// SpansSeries reports whether the view reads other logs of the series too.
func (v *View) SpansSeries() bool { return v.Series || v.Pointer != "" }

// Check refuses a view that starts in two places.
func (v *View) Check() error { return start.Check(v.From != nil, v.Pointer != "", v.End) }

func (v *View) setOther(key, value string, now time.Time) (err error) {
	switch key {
	case "before":
		v.Before = new(uint64)
		*v.Before, err = meta.ParseNumber(value)
	case "until":
		v.Until, err = meta.ParseTime(value, now)
	case "series":
		v.Series = true
	case "follow":
		v.Follow = true
	case "json":
		v.JSON = true
	case "local":
		v.Local = true
	default:
		err = errcode.Invalid.New("no such option")
	}
	return err
}
