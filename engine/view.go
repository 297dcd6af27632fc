package engine

import (
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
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

	// Follow says that the reader will call Wait whenever it runs dry, which Stream then does.
	Follow bool
	JSON   bool
	// Local reads what this node holds, with no quorum.
	Local bool
}

// viewOptions says of each option whether it takes a value.
var viewOptions = map[string]bool{
	"record": true, "offset": true, "since": true, "pointer": true, "before": true, "until": true,
	"end": false, "follow": false, "json": false, "local": false,
}

// SplitView splits LOG@option,option. It is not ok if what follows the last @ is no list of options.
func SplitView(name string) (log, options string, ok bool) {
	at := strings.LastIndexByte(name, '@')
	if at <= 0 {
		return name, "", false
	}
	for option := range strings.SplitSeq(name[at+1:], ",") {
		key, _, hasValue := strings.Cut(option, "=")
		if takesValue, known := viewOptions[strings.ToLower(key)]; !known || takesValue != hasValue {
			return name, "", false
		}
	}
	return name[:at], name[at+1:], true
}

// ParseView reads a list of options. Ages count back from now, and times with no zone are in its.
func ParseView(options string, now time.Time) (v View, err error) {
	for option := range strings.SplitSeq(options, ",") {
		key, value, _ := strings.Cut(option, "=")
		if err := v.Set(key, value, now); err != nil {
			return v, err
		}
	}
	return v, nil
}

// Set applies one option.
func (v *View) Set(key, value string, now time.Time) (err error) {
	var number uint64
	var moment time.Time
	started, starts := v.From != nil || v.Pointer != "" || v.End, true
	switch key = strings.ToLower(key); key {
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
		v.Pointer, err = value, checkPointerName(value)
	case "end":
		v.End = true
	default:
		starts, err = false, v.setManner(key, value, now)
	}
	if err == nil && started && starts {
		return errcode.Invalid.New("a view takes only one of record, offset, since, pointer and end")
	}
	if err != nil {
		return errcode.Invalid.New("%s: %v", key, err)
	}
	return nil
}

func (v *View) setManner(key, value string, now time.Time) (err error) {
	switch key {
	case "before":
		v.Before = new(uint64)
		*v.Before, err = meta.ParseNumber(value)
	case "until":
		v.Until, err = meta.ParseTime(value, now)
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

// ParseViewOf is ParseView by the cluster's clock, and leaves the reason for a refusal in the log's error attribute.
func (e *Engine) ParseViewOf(log ID, options string) (View, error) {
	view, err := ParseView(options, e.Now())
	return view, e.refused(log, err)
}

func (v *View) start(state *logstate.State) (tlog.Seek, error) {
	switch {
	case v.From != nil:
		return *v.From, nil
	case v.End:
		return tlog.AtRecord(state.Next.Record), nil
	case v.Pointer == "":
		return tlog.AtRecord(state.First.Record), nil
	}
	at, exists := state.Pointers[v.Pointer]
	if !exists {
		return tlog.Seek{}, errcode.Invalid.New("there is no pointer %s", v.Pointer)
	}
	return tlog.AtRecord(at.Record), nil
}
