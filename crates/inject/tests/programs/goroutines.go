// Two thousand goroutines that keep checking data on their small stacks.
package main

// Importing C makes the program use glibc, as one that calls ROCm does.

// #include <sys/prctl.h>
// static void allow_tracing(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
import "C"

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
)

func work(seed int) {
	var data [64]int
	for i := range data {
		data[i] = seed + i
	}
	for {
		for round := 0; round < 200; round++ {
			for i, value := range data {
				if value != seed+i {
					panic("a goroutine's stack was overwritten")
				}
			}
		}
		runtime.Gosched()
	}
}

func main() {
	C.allow_tracing()
	finishing := make(chan os.Signal, 1)
	signal.Notify(finishing, syscall.SIGTERM)
	for seed := 0; seed < 2000; seed++ {
		go work(seed)
	}
	fmt.Println("ready")
	<-finishing
	fmt.Println("ok")
}
