! Regions for dvfs, in Fortran 2003. Without dvfs, each call is a test and a return.
!
!     call dvfs_begin("density");  ...;  call dvfs_end()
!
!     call dvfs_lap();  call density();  call dvfs_lap("density")
!
! Compile this file with your program, or copy it there. Before glibc 2.34, link with -ldl.
module dvfs
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private
  public :: dvfs_begin, dvfs_end, dvfs_lap

  interface
    type(c_ptr) function dlopen(path, flags) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*)
      integer(c_int), value :: flags
    end function
    type(c_funptr) function dlsym(library, symbol) bind(c)
      import
      type(c_ptr), value :: library
      character(kind=c_char), intent(in) :: symbol(*)
    end function
    integer(c_long) function getauxval(kind) bind(c)
      import
      integer(c_long), value :: kind
    end function
  end interface

  abstract interface
    subroutine marker(call, name) bind(c)
      import
      integer(c_int), value :: call
      character(kind=c_char), intent(in) :: name(*)
    end subroutine
  end interface

  ! Threads that load the library at once all store the same values.
  type(c_funptr), volatile, save :: loaded = c_null_funptr
  logical, volatile, save :: is_inert = .false.

contains

  ! Begin a region in this thread. Regions nest, and trailing blanks are dropped.
  recursive subroutine dvfs_begin(name)
    character(*), intent(in) :: name
    if (.not. is_inert) call send(0_c_int, name)
  end subroutine

  ! End the innermost one.
  recursive subroutine dvfs_end()
    if (.not. is_inert) call send(1_c_int, "")
  end subroutine

  ! Name the interval since the last lap, or since dvfs_begin. No name only restarts the timer.
  recursive subroutine dvfs_lap(name)
    character(*), intent(in), optional :: name
    if (is_inert) return
    if (present(name)) then
      call send(2_c_int, name)
    else
      call send(2_c_int, "")
    end if
  end subroutine

  recursive subroutine send(call, name)
    integer(c_int), intent(in) :: call
    character(*), intent(in) :: name
    character(kind=c_char, len=1025) :: text
    procedure(marker), pointer :: mark
    type(c_funptr) :: address
    integer :: length
    address = loaded
    if (.not. c_associated(address)) then
      address = load()
      if (.not. c_associated(address)) then
        is_inert = .true.
        return
      end if
      loaded = address
    end if
    length = min(len_trim(name), len(text) - 1)
    text(:length) = name
    text(length + 1:length + 1) = c_null_char
    call c_f_procpointer(address, mark)
    call mark(call, text)
  end subroutine

  recursive function load() result(address)
    integer(c_int), parameter :: rtld_now = 2
    integer(c_long), parameter :: at_secure = 23
    type(c_funptr) :: address
    character(kind=c_char, len=4096) :: path
    type(c_ptr) :: library
    integer :: no_session, no_library
    address = c_null_funptr
    library = c_null_ptr
    call get_environment_variable("DVFS_SESSION", status=no_session)
    call get_environment_variable("DVFS_LIBRARY", path, status=no_library)
    if (no_session > 0 .or. no_library > 0) return
    if (getauxval(at_secure) /= 0) return
    if (path /= "") library = dlopen(trim(path) // c_null_char, rtld_now)
    if (c_associated(library)) address = dlsym(library, "dvfs_mark_1" // c_null_char)
    if (.not. c_associated(address)) write (error_unit, "(2a)") "dvfs: The marks of dvfs.f90 ", &
      "are not recorded. dvfs needs a C compiler on PATH, once, and a dynamically linked program."
  end function
end module
