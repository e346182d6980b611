"""DICOM, through pydicom. No patient tag is read, except to be repeated in a derived DICOM object."""
