// The unit ball without the ball of radius 0.4.
SetFactory("OpenCASCADE");
Sphere(1) = {0, 0, 0, 1};
Sphere(2) = {0, 0, 0, 0.4};
BooleanDifference(3) = {Volume{1}; Delete;}{Volume{2}; Delete;};
inner() = Surface In BoundingBox{-0.5, -0.5, -0.5, 0.5, 0.5, 0.5};
outer() = Surface{:};
outer() -= inner();
Physical Surface("inner") = inner();
Physical Surface("outer") = outer();
Physical Volume("domain") = {3};
Mesh.MeshSizeMax = 0.45;
Mesh.MeshSizeFromCurvature = 9;
Mesh.MeshSizeFromPoints = 0;
Mesh.MeshSizeExtendFromBoundary = 0;
Mesh.ElementOrder = 2;
Mesh.HighOrderOptimize = 1;
Mesh.Binary = 1;
