package rawnode

import (
	"errors"
	"fmt"
)

// logger drops Raft's messages, except that a fatal one becomes a panic, which stops the one group.
type logger struct{}

func (logger) Debug(...any)                   {}
func (logger) Debugf(string, ...any)          {}
func (logger) Info(...any)                    {}
func (logger) Infof(string, ...any)           {}
func (logger) Warning(...any)                 {}
func (logger) Warningf(string, ...any)        {}
func (logger) Error(...any)                   {}
func (logger) Errorf(string, ...any)          {}
func (l logger) Fatal(v ...any)               { l.Panic(v...) }
func (l logger) Fatalf(f string, v ...any)    { l.Panicf(f, v...) }
func (logger) Panic(v ...any)                 { panic(errors.New(fmt.Sprint(v...))) }
func (logger) Panicf(format string, v ...any) { panic(fmt.Errorf(format, v...)) }
