program steps
  use dvfs
  use iso_c_binding
  implicit none
  interface
    subroutine fake_use(device) bind(c)
      import
      integer(c_int), value :: device
    end subroutine
    subroutine fake_launch(tag) bind(c)
      import
      integer(c_int), value :: tag
    end subroutine
    subroutine fake_finish() bind(c)
    end subroutine
    subroutine fake_report() bind(c)
    end subroutine
  end interface
  character(32) :: until, padded = "compute"
  integer :: step, last
  logical :: is_over

  call get_command_argument(1, until)
  last = 2000
  if (verify(trim(until), "0123456789") == 0) read (until, *) last
  call fake_use(0)
  do step = 1, last
    inquire (file=until, exist=is_over)
    if (is_over) exit
    call dvfs_begin(padded)
    call fake_launch(0)
    call dvfs_end()
    call dvfs_lap()
    call fake_launch(1)
    call dvfs_lap("memory")
  end do
  call fake_finish()
  call fake_report()
end program
