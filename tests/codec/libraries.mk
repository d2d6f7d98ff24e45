# These tests write their images with the libraries that ringfeed only loads.
$(BUILD)/tests/codec/test_libraries: TEST_LIBS += -ltiff -lgif -lavif
$(BUILD)/tests/codec/test_deep_grey: TEST_LIBS += -ltiff
