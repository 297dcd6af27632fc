package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// signalError is the cause of a context that a signal has ended.
type signalError struct{ signal os.Signal }

func (e signalError) Error() string { return e.signal.String() }
func (signalError) Unwrap() error   { return context.Canceled }

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal ends the process at once.
func untilSignal() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		cancel(signalError{<-signals})
		signal.Stop(signals)
	}()
	return ctx
}

func resetSignals() { signal.Reset(syscall.SIGINT, syscall.SIGTERM) }
